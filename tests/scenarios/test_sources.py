import bz2
import copy
import gzip
import os
import pickle
import subprocess
import sys
import zipfile

import fsspec
import gymnasium as gym
import numpy as np
import pytest

from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios import Track, files, make_scenario, open_scenarios, pack_scenarios, source
from olcl_gym.scenarios.locations import File
from tests.scenarios import samples
from tests.scenarios.protos import tfrecord
from tests.scenarios.samples import FILES, write

IDS = ["a", "b", "c0", "c1", "c2", "d"]


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "scènes [val] 1"
    write(root / "a.pkl", FILES["scenarionet"]("a"))
    write(root / "b.json", FILES["gpudrive"]("b"))
    write(root / "c.tfrecord-00000-of-00150", tfrecord(*(samples.proto(f"c{i}") for i in range(3))))
    write(root / "sub" / "sd_waymo_v1.2_d.pkl", FILES["scenarionet"]("d"))
    for other in ("dataset_summary.pkl", "sub/dataset_mapping.pkl", "valid_files.json"):
        write(root / other, pickle.dumps({}))
    for other in ("README.md", "LICENSE", ".DS_Store", "._a.pkl"):
        write(root / other, b"not a scene")
    return root


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that are opened from here on."""
    names, original = [], File.open
    monkeypatch.setattr(File, "open", lambda file: names.append(file.name) or original(file))
    return names


def ids(scenarios):
    return [scene.id for scene in open_scenarios(scenarios)]


def test_a_folder_of_mixed_formats(folder):
    scenes = open_scenarios(folder)
    assert len(scenes) == 6 and ids(scenes) == IDS
    assert [scenes[i].id for i in (5, 0, np.int64(3), -2)] == ["d", "a", "c1", "c2"]
    assert [scenes.find(name) for name in IDS] == list(range(6))
    assert scenes.locate(3) == f"{folder}/c.tfrecord-00000-of-00150, record 1"
    with pytest.raises(IndexError):
        scenes[6]
    with pytest.raises(ScenarioError, match="no scenario has the id 'c'"):
        scenes.find("c")


def test_globs_lists_objects_and_the_home_folder(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder.parent))
    own = make_scenario("own", Track.straight(0, 0, 5))
    assert ids("~/sc*/**/*.pkl") == ["a", "d"]
    assert ids([own, folder / "b.json", open_scenarios(folder / "sub"), (own, own)]) == [
        "own",
        "b",
        "d",
        "own",
        "own",
    ]


def test_content_decides_the_format(tmp_path):
    write(tmp_path / "1.json", FILES["scenarionet"]("a"))
    write(tmp_path / "2.pkl", tfrecord(samples.proto("b"), samples.example("c")))
    write(tmp_path / "3", FILES["gpudrive"]("d"))
    assert ids(tmp_path) == ["a", "b", "c", "d"]


def test_compressed_scenes_are_read_and_archives_are_named(tmp_path):
    write(tmp_path / "a.pkl", FILES["scenarionet"]("a"))
    write(tmp_path / "b.pkl.gz", gzip.compress(FILES["scenarionet"]("b")))
    write(tmp_path / "c.json.gz", gzip.compress(FILES["gpudrive"]("c")))
    write(tmp_path / "notes.txt.gz", gzip.compress(b"no scene"))
    write(tmp_path / "dataset_summary.pkl.gz", gzip.compress(pickle.dumps({})))
    assert ids(tmp_path) == ["a", "b", "c"]
    with zipfile.ZipFile(tmp_path / "e.zip", "w") as archive:
        archive.write(tmp_path / "a.pkl")
    write(tmp_path / "f.pkl.bz2", bz2.compress(FILES["scenarionet"]("f")))
    write(tmp_path / "g.tfrecord-00000-of-00002_.gstmp", FILES["proto"]("g"))
    write(tmp_path / "h.json.gz", gzip.compress(FILES["gpudrive"]("h"))[:-50])
    write(tmp_path / "i.tar.gz", gzip.compress(bytes(1024)))
    write(tmp_path / "j.json.gz", gzip.compress(b"{" + b" " * 2**26, 1))
    causes = ["zip archive", "unpack it", "unfinished download", "cut short", "unpack it", "over the limit"]
    scenes = open_scenarios(tmp_path)
    assert len(scenes) == 9
    for index, (letter, cause) in enumerate(zip("efghij", causes, strict=True), 3):
        with pytest.raises(ScenarioError, match=rf"/{letter}\.[^/]*: .*{cause}"):
            scenes[index]


def test_urls(folder, tmp_path):
    pack_scenarios(folder / "a.pkl", folder / "z.olcl")
    memory, root = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    for path in filter(os.path.isfile, folder.rglob("*")):
        memory.pipe(f"{root}/{path.relative_to(folder)}", path.read_bytes())
    assert ids(root) == [*IDS, "a"] and ids(f"{root}/*.json") == ["b"] and ids(f"{root}/a.pkl") == ["a"]
    before = open_scenarios(root).fingerprint()
    assert open_scenarios(root).fingerprint() == before
    memory.pipe(f"{root}/a.pkl", b"")
    assert open_scenarios(root).fingerprint() != before
    with pytest.raises(ScenarioError, match=r"memory://.*a.pkl: the file is empty"):
        open_scenarios(root)[0]
    with pytest.raises(ScenarioError, match="typo: no such file"):
        open_scenarios(f"{root}/typo")
    memory.rm(root, recursive=True)


@pytest.mark.parametrize(
    "given, message",
    [
        ("womd/valdation", "womd/valdation: no such file or folder"),
        ("*.tfrecord", "no file matches"),
        (".", "no scenario files"),
        ("", "empty"),
        ([], "empty"),
        (None, "not NoneType"),
        ("builtin:val", "builtin:test or builtin:train"),
        ("builtin:test:0", "builtin:test or builtin:train"),
    ],
)
def test_mistakes_fail_at_once(tmp_path, monkeypatch, given, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ScenarioError, match=message):
        open_scenarios(given)


def test_links_in_a_circle_and_broken_links(folder):
    (folder / "sub" / "up").symlink_to(folder)
    (folder / "z.pkl").symlink_to(folder / "gone")
    scenes = open_scenarios(folder)
    assert len(scenes) == 7
    with pytest.raises(ScenarioError, match=r"z\.pkl: cannot be read"):
        scenes[6]


def test_builtin_splits_counts_and_seeds():
    assert [len(open_scenarios(name)) for name in ("builtin", "builtin:train", "builtin:train:5000")] == [
        200,
        2000,
        5000,
    ]
    sources = [open_scenarios(name) for name in ("builtin:test:20", "builtin:test:20:7", "builtin:train:20")]
    assert len({scenes[3].id for scenes in sources}) == len({scenes.fingerprint() for scenes in sources}) == 3
    assert sources[0].find(open_scenarios("builtin")[13].id) == 13


def test_a_source_travels_to_another_folder_and_process(folder, monkeypatch):
    pack_scenarios(folder / "a.pkl", folder / "z.olcl")
    monkeypatch.chdir(folder)
    scenes = open_scenarios(".")
    assert len(scenes) == 7 and copy.deepcopy(scenes) is scenes
    code = "import pickle, sys; print(*(scene.id for scene in pickle.load(sys.stdin.buffer)))"
    result = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps(scenes), cwd="/", capture_output=True
    )
    assert result.stdout.decode().split() == [*IDS, "a"], result.stderr


def test_origins_lead_back_to_each_scene(folder):
    pack_scenarios("builtin:test:2", folder / "z.olcl")
    scenes = open_scenarios([folder, "builtin:train:2:5", make_scenario("own", Track.straight(0, 0, 5))])
    *origins, in_memory = map(scenes.origin, range(len(scenes)))
    assert [open_scenarios(text)[index].id for text, index in origins] == ids(scenes)[:-1]
    assert in_memory is None


def test_draws_are_uniform_over_scenes_and_follow_the_seed(folder):
    source = open_scenarios(folder)
    envs, names = gym.make_vec("olcl/Drive-v0", 3000, scenarios=source), ids(source)
    draws = [names.index(name) for name in envs.reset(seed=7)[1]["scenario_id"]]
    assert draws == [source.draw(np.random.default_rng(7 + env)) for env in range(3000)]
    np.testing.assert_allclose(np.bincount(draws), [500] * 6, atol=80)


def test_the_fingerprint_follows_files_objects_and_the_readers(folder, monkeypatch):
    seen = [open_scenarios(folder).fingerprint()]
    assert open_scenarios(folder).fingerprint() == seen[0]
    write(folder / "a.pkl", FILES["scenarionet"]("a2"))
    seen.append(open_scenarios(folder).fingerprint())
    monkeypatch.setattr(source, "READER_VERSION", -1)
    seen.append(open_scenarios(folder).fingerprint())
    seen += [open_scenarios(make_scenario("x", Track.straight(0, 0, v))).fingerprint() for v in (5, 6, 6)]
    assert len(set(seen)) == 5 and seen[-1] == seen[-2]


def test_a_large_folder_is_not_opened_until_it_is_read(tmp_path, monkeypatch, opened):
    monkeypatch.setattr(files, "_LOOK_INSIDE_UP_TO", 10)
    for index in range(20):
        write(tmp_path / f"sd_{index:02}x.pkl", FILES["scenarionet"](f"{index:02}x"))
    scenes = open_scenarios(tmp_path)
    assert len(scenes) == 20 and scenes.fingerprint() and not opened
    assert scenes.find("17x") == 17 and set(opened) == {"sd_17x.pkl"}


def test_a_shard_is_indexed_once_until_it_changes(tmp_path, monkeypatch, opened):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    records = [samples.proto(str(index)) for index in range(41)]
    shard = write(tmp_path / "s.tfrecord", tfrecord(*records[:40]))

    def count_and_scans():
        scenes = open_scenarios(shard)
        opened.clear()
        return len(scenes), len(opened)

    assert [count_and_scans(), count_and_scans()] == [(40, 1), (40, 0)]
    assert open_scenarios(shard)[39].id == "39"
    write(shard, tfrecord(*records))
    assert [count_and_scans(), count_and_scans()] == [(41, 1), (41, 0)]
    for index in (tmp_path / "cache").rglob("shards/*"):
        index.write_bytes(index.read_bytes()[:-8])
    assert count_and_scans() == (41, 1)


def test_reading_needs_no_heavy_library(folder):
    code = (
        "import sys; from olcl_gym.scenarios import open_scenarios; list(open_scenarios(sys.argv[1]));"
        "print({'tensorflow', 'google.protobuf', 'pandas', 'fsspec', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, folder], text=True).strip() == "set()"
