"""Comfort, against what the official script gave for the same generated drives."""

import json
import math
from pathlib import Path

import pytest

from olcl_gym.errors import OlclError
from olcl_gym.eval.bench2drive.comfort import comfort, read_motion
from tests.eval.bench2drive.samples import entry, generated_drive, summary, write_drive, write_results

OFFICIAL = json.loads(Path(__file__).with_name("official_comfort.json").read_text())["comfort"]


def test_matches_the_official_script(tmp_path):
    files = [write_drive(tmp_path / str(seed), generated_drive(seed)) for seed in range(len(OFFICIAL))]
    assert sum(0 < share < 1 for share in OFFICIAL) > 20
    assert [comfort(read_motion(file)) for file in files] == pytest.approx(OFFICIAL)


@pytest.mark.parametrize("length", [0, 2])
def test_too_short_a_drive_has_no_comfort(tmp_path, length):
    drive = dict(list(generated_drive(20).items())[:length])
    assert math.isnan(comfort(read_motion(write_drive(tmp_path / "a", drive))))


def test_saved_drives_are_found_and_damaged_ones_are_reported(tmp_path, routes):
    entries = [entry(n) for n in range(4)]
    results = write_results(tmp_path / "run" / "a.json", entries)
    first, second = [seed for seed, share in enumerate(OFFICIAL) if 0 < share < 1][:2]
    saved = tmp_path / "saved"
    write_drive(saved / entries[0]["save_name"], dict(sorted(generated_drive(first).items())))
    write_drive(saved / f"bench2drive220_0_{entries[1]['save_name']}", generated_drive(second))
    write_drive(saved / entries[2]["save_name"], {}).write_text('{"0": {"accel')
    scores = summary(results, routes, metric_dirs=[saved])
    assert scores["comfort"] == pytest.approx(50 * (OFFICIAL[first] + OFFICIAL[second]))
    assert "RouteScenario_2_rep0" in scores["notes"][0]
    assert any("2 of 4 drives" in note for note in scores["notes"])

    saved.rename(results.parent / "saved")
    assert summary(results, routes)["comfort"] == scores["comfort"]
    with pytest.raises(OlclError, match="SAVE_PATH"):
        summary(results, routes, metric_dirs=[saved])
