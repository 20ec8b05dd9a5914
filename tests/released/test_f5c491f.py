"""What users stored with commit f5c491f opens whole. f5c491f/written_by.py says how it was made."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import olcl_gym
from olcl_gym.agents.adapters import as_policy
from olcl_gym.errors import OlclError, SettingsError
from olcl_gym.eval.cli import app
from olcl_gym.eval.results import version_1
from olcl_gym.eval.results.traces import unpack
from olcl_gym.eval.tensorboard import log_run
from tests.eval.run.samples import files_in, road, run

STORED = Path(__file__).with_name("f5c491f")
EXPECTED = dict(np.load(STORED / "expected.npz"))
RUNS = ("run-faithful", "run-idm", "run-stopping", "run-own-traffic")
STORE = STORED / "scenes.olcl"  # run-stopping read it from a path that no longer exists


def copied(name, tmp_path):
    return Path(shutil.copytree(STORED / name, tmp_path / name))


def olcl(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("name", RUNS)
def test_a_run_has_its_table_and_its_own_metric_declarations(name):
    results, written = olcl_gym.load_run(STORED / name), pd.read_csv(STORED / name / "episodes.csv")
    numbers = results.episodes.select_dtypes("number")
    pd.testing.assert_frame_equal(numbers, written[list(numbers)], check_dtype=False)
    declared = json.loads((STORED / name / "run.json").read_text())["metrics"]
    descriptions = {metric.name: metric.description for metric in results.metrics.values()}
    assert descriptions == {each["name"]: each["description"] for each in declared}
    assert results.ok and "weave" in str(results)


@pytest.mark.parametrize("name", RUNS)
def test_every_drive_is_the_one_that_was_scored(name):
    results, scenarios = olcl_gym.load_run(STORED / name), STORE if name == "run-stopping" else None
    keys = results.episodes[["policy", "mode", "scenario_id", "seed"]].itertuples(index=False)
    for key, expected in zip(keys, EXPECTED[name], strict=True):
        drive = results.drive(*key, scenarios=scenarios)
        others = drive.states[: drive.frame_starts[drive.last_step + 1]]
        places = [others[axis].sum(dtype=float) / max(len(others), 1) for axis in "xy"]
        found = [drive.last_step, drive.ego["x"][-1], drive.ego["y"][-1], len(others), *places]
        assert found == pytest.approx(expected, abs=0.01), key
        assert len(drive.commands) == drive.last_step and drive.plans.starts[-1] < drive.last_step


def test_a_drive_is_refused_in_another_scene():
    results = olcl_gym.load_run(STORED / "run-idm")
    first, second = results.info["scenarios"][:2]
    other = olcl_gym.open_scenarios(STORE)[1]
    assert other.id == second
    object.__setattr__(other, "id", first)
    with pytest.raises(OlclError, match="no longer comes out as it was scored"):
        results.drive("idm", "reactive", first, scenarios=other)


def test_a_baseline_whose_drive_hung_on_rounding_is_shown_with_a_warning(monkeypatch):
    def ending_elsewhere(trace):
        head, arrays = unpack(trace)
        head["check"][1] += 0.09
        return head, arrays

    monkeypatch.setattr(version_1, "unpack", ending_elsewhere)
    results = olcl_gym.load_run(STORED / "run-idm")
    with pytest.warns(UserWarning, match=r"It ends 0\.09 m from"):
        assert results.drive("idm", "reactive", results.info["scenarios"][0], scenarios=STORE).last_step == 90


@pytest.mark.parametrize("name", RUNS)
def test_a_run_gives_a_report_and_a_video(name, tmp_path):
    folder = copied(name, tmp_path)
    results = olcl_gym.load_run(folder)
    olcl("report", folder, "--videos", 1)
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "weave" in page and (name in ("run-stopping", "run-own-traffic") or "videos/failure-1.mp4" in page)
    moved = ["--scenarios", STORE] if name == "run-stopping" else []
    small = ["--policy", "weave", "--size", 128, "--every", 20, "--out", tmp_path / "a.gif"]
    olcl("render", folder, results.info["scenarios"][0], *small, *moved)
    assert (tmp_path / "a.gif").read_bytes().startswith(b"GIF")
    assert list(log_run(results, videos=0).glob("weave/reactive/events.*"))


def test_a_run_is_not_resumed_and_is_replaced_without_harm_to_other_files(tmp_path):
    folder = copied("run-faithful", tmp_path)
    info = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(info | {"complete": False}))
    (folder / "drives/notes.txt").write_text("mine")
    before = files_in(folder)
    for attempt in lambda: olcl_gym.load_run(folder), lambda: run([], road(0), out=folder, resume=True):
        with pytest.raises(SettingsError, match=r"metrics have changed since, so it cannot be resumed"):
            attempt()
    assert files_in(folder) == before
    assert run([], road(0), out=folder, overwrite=True).drive("log_replay", "reactive", "road-0")
    assert before.keys() - files_in(folder).keys() == {"drives/000001.arrow.zst"}


def test_the_packed_store_holds_the_suites_scenes():
    stored, suite = olcl_gym.open_scenarios(STORE), olcl_gym.open_scenarios("builtin:test:12")
    for old, new in zip(stored, suite, strict=True):
        assert old.id == new.id
        np.testing.assert_allclose(old.tracks.position, new.tracks.position, atol=1e-3)
        np.testing.assert_allclose(old.route.points, new.route.points, atol=1e-3)
    assert run("idm", STORE, modes="reactive", metrics="ade").ok


@pytest.mark.parametrize("name", ["ppo", "sac", "dqn", "bc", "normalized.zip", "script.pt"])
def test_a_model_gives_its_stored_actions_and_drives(name):
    pytest.importorskip("stable_baselines3")
    model = as_policy(STORED / name)
    model.attach(gym.make_vec("olcl/Drive-v0", 8, **model.env_settings))
    np.testing.assert_allclose(model.predict(EXPECTED["observations"])[0], EXPECTED[name], atol=1e-4)
    assert run(STORED / name, STORE, limit=2, metrics="ade").ok


@pytest.mark.parametrize("algorithm", ["ppo", "sac", "dqn", "bc"])
def test_training_goes_on_from_its_model(algorithm, tmp_path):
    pytest.importorskip("stable_baselines3")
    from olcl_gym.agents.training import Training, train

    folder = copied(algorithm, tmp_path)
    settings = json.loads((folder / "training.json").read_text())["settings"]
    quiet = {"resume": True, "video": False, "progress": False}
    with pytest.raises(SettingsError, match="seed was 0"):
        train(Training(**settings | {"seed": 1}), folder, **quiet)
    before = files_in(folder)
    trained = train(Training(**settings | {"steps": settings["steps"] + 1100}), folder, **quiet)
    assert trained.finished and trained.steps >= settings["steps"] + 1100
    # A run from the start would have saved nine checkpoints.
    assert len(list(folder.glob("checkpoints/*"))) <= 2 and files_in(folder).keys() >= before.keys()
    assert trained.model.read_bytes() != before[trained.model.name]
