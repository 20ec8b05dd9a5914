"""Which scene an index, a split and a seed stand for."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from olcl_gym.conventions import ABILITIES
from olcl_gym.errors import SettingsError
from olcl_gym.scenarios.suite import SITUATIONS, SPLITS, generate, scenario_id
from tests.scenarios.suite.shapes import all_scenes, scenes_of, speeds


def situation_at(index):
    return scenario_id(index).rpartition("-")[2]


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.integers(0, 10**18), st.sampled_from(SPLITS), st.integers(0, 2**64))
def test_any_arguments_give_the_scene_that_the_id_names(index, split, seed):
    scene = generate(index, split, seed)
    assert scene.id == scenario_id(index, split, seed)
    assert scene.id.endswith(scene.tags[0])
    assert scene.num_steps == 91
    assert scene.tracks.valid.all()


def test_another_process_makes_the_same_scene_with_no_heavy_import():
    code = (
        "import sys; from olcl_gym.scenarios.suite import generate;"
        "sys.stdout.buffer.write(generate(3, 'train', 7).tracks.position.tobytes());"
        "assert not {'scipy.signal', 'scipy.interpolate', 'pandas', 'shapely'} & set(sys.modules)"
    )
    fresh = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    generate(4)
    assert generate(np.int64(3), "train", np.uint32(7)).tracks.position.tobytes() == fresh


def test_splits_and_seeds_share_no_map_or_drive():
    scenes = [generate(index, split, seed) for index in range(30) for split in SPLITS for seed in (0, 1)]
    assert len({scene.id for scene in scenes}) == len(scenes)
    assert len({scene.road_map.points.tobytes() for scene in scenes}) == len(scenes)
    assert len({speeds(scene)[0].tobytes() for scene in scenes}) == len(scenes)


@pytest.mark.parametrize("count", [5, 10, 37, 200])
def test_every_prefix_is_balanced(count):
    counts = Counter(map(situation_at, range(count)))
    assert max(counts.values()) - min(counts[name] for name in SITUATIONS) <= 1
    abilities = Counter(ability for name in counts.elements() for ability in SITUATIONS[name])
    assert min(abilities[ability] for ability in ABILITIES) >= count // 5


@pytest.mark.parametrize("situation", SITUATIONS)
def test_tags_name_the_situation_and_its_abilities(situation):
    for scene in scenes_of(situation):
        assert scene.tags[0] == situation
        assert set(scene.tags) & set(ABILITIES) == set(SITUATIONS[situation]) != set()


def test_scenes_face_every_way():
    headings = [scene.tracks.heading[0, 10] for scene in all_scenes()]
    assert np.histogram(headings, 8, (-np.pi, np.pi))[0].min() >= 8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((0, "val"), "'train' or 'test'"), ((-1,), "index=-1"), ((0, "test", -3), "seed=-3")],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(SettingsError, match=message):
        generate(*arguments)
