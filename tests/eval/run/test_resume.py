import json
import os
import signal
import sys
import types
import uuid

import gymnasium as gym
import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import olcl_gym
from olcl_gym.agents.user_code import code_hash
from olcl_gym.errors import OlclError, ScenarioError, SettingsError
from olcl_gym.scenarios import pack_scenarios
from tests.eval.run.samples import (
    files_in,
    noisy,
    road,
    roads,
    rows,
    run,
    saved_parts,
    start_olcl,
    wait_until,
)

FRAGILE = "tests.eval.run.samples:Fragile"


def test_ctrl_c_and_kill_9_lose_nothing_and_repeat_nothing(store, tmp_path):
    out, mark, saved = tmp_path / "run", tmp_path / "waiting", {}
    command = ["--scenarios", store, "--policy", FRAGILE, "--batch-size", 2, "--out", out, "--resume"]
    for scene, stop, status, parts in ("road-3", signal.SIGINT, 130, 1), ("road-8", signal.SIGKILL, -9, 4):
        process = start_olcl(*command, WAIT_IN=scene, MARK=mark)
        wait_until(mark.exists, process)
        for overwrite in False, True:
            with pytest.raises(OlclError, match="Another process is writing"):
                run(FRAGILE, store, batch_size=2, out=out, overwrite=overwrite)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[1] and process.returncode == status
        assert len(saved_parts(out)) == parts and saved_parts(out).items() >= saved.items()
        saved = saved_parts(out)
        mark.unlink()
    (leftover := out / "drives/.000004.arrow.zst.0123abcd.unfinished").touch()
    with pytest.raises(SettingsError, match=r"unfinished.*--resume"):
        olcl_gym.load_run(out)
    resumed = run(FRAGILE, store, batch_size=2, out=out, resume=True)
    assert not leftover.exists() and saved_parts(out).items() >= saved.items()
    assert_frame_equal(resumed.episodes, run(FRAGILE, store).episodes, check_exact=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("name", ["drives/.000002.arrow.zst", ".episodes.parquet", ".episodes.csv"])
def test_a_full_disk_is_explained_and_the_run_can_be_finished(name, store, tmp_path, monkeypatch):
    def fill_disk(observation):
        if is_full and not full.is_symlink() and full.parent.exists():
            full.symlink_to("/dev/full")
        return noisy(observation)

    monkeypatch.setattr(uuid, "uuid4", lambda: uuid.UUID(int=0))
    full = tmp_path / f"{name}.00000000.unfinished"
    is_full, arguments = {True}, {"batch_size": 4, "modes": "reactive"}
    with pytest.raises(OlclError, match=r"Cannot write .*No space left on device.*with --resume"):
        run(fill_disk, store, out=tmp_path, **arguments)
    saved = saved_parts(tmp_path)
    is_full.clear()
    resumed = run(fill_disk, store, out=tmp_path, resume=True, **arguments)
    assert len(saved) >= 2 and saved_parts(tmp_path).items() >= saved.items()
    assert_frame_equal(resumed.episodes, run(fill_disk, store, **arguments).episodes)


@pytest.mark.parametrize("stop", [KeyboardInterrupt, OlclError])
def test_ctrl_c_in_disguise_or_lack_of_memory_is_not_held_against_the_policy(stop, tmp_path):
    def act(observation):
        if stop is OlclError:
            raise MemoryError
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise SystemError from None

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(stop):
        run(act, road(0), out=tmp_path)
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    assert not saved_parts(tmp_path)


def test_a_part_that_a_power_cut_damaged_is_driven_again(store, tmp_path):
    whole = run("brake", store, batch_size=4, out=tmp_path)
    first, second, _ = sorted(tmp_path.glob("drives/*.zst"))
    first.write_bytes(b"")
    second.write_bytes(second.read_bytes()[:-200])
    assert_frame_equal(run("brake", store, batch_size=4, out=tmp_path, resume=True).episodes, whole.episodes)


def scaled(weights):
    return lambda observation: weights * 0.1


def test_a_changed_run_is_refused_and_left_as_it_is(tmp_path):
    store, out = tmp_path / "a.olcl", tmp_path / "run"
    pack_scenarios(roads(2), store)
    same = {"policies": {"mine": scaled(np.zeros(2))}, "scenarios": store, "out": out, "resume": True}
    first, saved = run(**same), saved_parts(out)
    for change, message in [
        ({"resume": False}, "already holds a run"),
        ({"horizon": 3.0}, "horizon was 4.0, and is now 3.0"),
        ({"limit": 1}, "limit was None"),
        ({"policies": {"mine": scaled(np.ones(2))}}, "of mine in road-0 .* was .*, and is now"),
        ({"policies": {"mine": lambda observation: (0, 0)}}, "the policy mine changed"),
        ({"scenarios": roads(2)}, "the scenarios changed"),
    ]:
        with pytest.raises(SettingsError, match=message):
            run(**same | change)
    again = run(
        **same | {"policies": {"mine": scaled(np.zeros(2))}, "scenarios": [str(store)], "timeout": 60}
    )
    assert_frame_equal(again.episodes, first.episodes)
    pack_scenarios(roads(3)[1:], store, overwrite=True)
    with pytest.raises(SettingsError, match="the scenarios changed"):
        run(**same)
    assert saved_parts(out) == saved


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A current folder for a user's modules. Calling it evaluates mine:act as a new process would."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def evaluate(**arguments):
        try:
            common = {"modes": "nonreactive", "metrics": "distance", "batch_size": 1, "out": "run"}
            return run("mine:act", roads(3), **common | arguments)
        finally:
            for name in "mine", "gains", "tuning", "tuning.gains":
                sys.modules.pop(name, None)

    return evaluate


@pytest.mark.parametrize(
    ("code", "workers"),
    [
        ("import gains\ndef act(obs): return gains.GAIN, 0", None),
        ("def act(obs): return __import__('gains').GAIN, 0", None),
        ("def act(obs):\n    from tuning import gains\n    return gains.GAIN, 0", 2),
    ],
    ids=["at the top", "by name while driving", "only in workers"],
)
def test_an_edit_to_a_module_that_the_policy_imports_is_refused(project, tmp_path, code, workers):
    (tmp_path / "mine.py").write_text(code)
    gains = tmp_path / ("tuning/gains.py" if workers else "gains.py")
    gains.parent.mkdir(exist_ok=True)
    gains.write_text("GAIN = 0")
    first = project(workers=workers)
    gains.write_text("GAIN = 0  # a comment changes nothing")
    assert_frame_equal(project(resume=True).episodes, first.episodes)
    gains.write_text("GAIN = 1")
    with pytest.raises(SettingsError, match=r"gains\.py changed"):
        project(resume=True)


def test_weights_that_the_policy_reads_itself_must_not_change(project, tmp_path):
    (tmp_path / "mine.py").write_text("import numpy\nW = numpy.load('w.npy')\ndef act(obs): return W")
    np.save("w.npy", [0.0, 0.0])
    project()
    np.save("w.npy", [0.1, 0.0])
    with pytest.raises(SettingsError, match=r"the distance of mine:act in road-0 .* was 40, and is now 59"):
        project(resume=True)


def test_a_policy_that_never_repeats_itself_can_be_resumed(project, tmp_path):
    (tmp_path / "mine.py").write_text("import os\ndef act(obs): return os.urandom(1)[0] / 64, 0")
    first = project()
    assert_frame_equal(project(resume=True).episodes, first.episodes)


def test_an_object_in_memory_is_checked_on_every_saved_episode(tmp_path):
    def speeding_up_above(speed):
        return lambda observation: (0.1 * (observation[0] > speed), 0)

    first_speeds = [gym.make("olcl/Drive-v0", scenarios=each).reset()[0][0] for each in roads(3)]
    same = {"scenarios": roads(3), "batch_size": 1, "out": tmp_path, "resume": True}
    run(speeding_up_above(np.inf), **same)
    with pytest.raises(SettingsError, match="lambda in road-2"):
        run(speeding_up_above(np.mean(first_speeds[1:])), **same)


def test_a_script_may_be_edited_to_resume_but_not_otherwise(tmp_path):
    def of(arguments):
        (tmp_path / "script.py").write_text(f"olcl_gym.evaluate({arguments})")
        return code_hash(str(tmp_path / "script.py"))

    assert of("load(resume=1)") == of("load(resume=1), resume=True, workers=4") != of("load(resume=2)")


def test_resuming_retries_the_episodes_that_failed_and_keeps_those_that_ran(project, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import os\n"
        "from olcl_gym.agents.baselines import ConstantVelocity\n"
        "class act(ConstantVelocity):\n"
        "    def act(self, simulator):\n"
        "        if os.path.exists(simulator.scene(0).scenario.id):\n"
        "            raise ConnectionError\n"
        "        return super().act(simulator)\n"
    )
    (tmp_path / "road-1").touch()
    assert rows(project(), "mine:act")["status"].tolist() == ["ok", "policy_error", "ok"]
    saved = saved_parts(tmp_path / "run")
    os.remove("road-1")
    assert rows(project(resume=True), "mine:act")["distance"].tolist() == pytest.approx([40, 48, 56], abs=0.1)
    assert [name for name, _ in saved.items() - saved_parts(tmp_path / "run").items()] == ["000001.arrow.zst"]


def test_a_changed_model_file_is_refused(tmp_path):
    sb3 = pytest.importorskip("stable_baselines3")
    env, file = gym.make("olcl/Drive-v0", scenarios=road(0)), tmp_path / "model.zip"
    sb3.PPO("MlpPolicy", env, seed=0).save(file)
    same = {"out": tmp_path / "run", "resume": True}
    assert run(file, road(0), **same).ok and run(file, road(0), **same).ok
    sb3.PPO("MlpPolicy", env, seed=1).save(file)
    with pytest.raises(SettingsError, match=r"model\.zip changed"):
        run(file, road(0), **same)


class LoadsOnlyHere:
    """A policy that no worker can unpickle."""

    def __reduce__(self):
        return types.SimpleNamespace, (0,)

    def predict(self, observation):
        return 0, 0


def test_a_finished_run_survives_an_overwrite_that_never_gets_under_way(tmp_path):
    out = tmp_path / "run"
    first, before = run("brake", roads(2), out=out), files_in(out)
    (tmp_path / "bad.pkl").write_text("no")
    with pytest.raises(SettingsError, match="Unknown policy"):
        run("imd", road(0), out=out, overwrite=True)
    with pytest.raises(ScenarioError, match="No scenario could be read"):
        run("brake", tmp_path / "bad.pkl", out=out, overwrite=True)
    with pytest.raises(OlclError, match="cannot load"):
        run(LoadsOnlyHere(), road(0), out=out, overwrite=True, workers=2)
    assert files_in(out) == before
    assert_frame_equal(olcl_gym.load_run(out).episodes, first.episodes)


def test_overwrite_removes_the_run_and_nothing_else(tmp_path):
    run({"left": lambda _: (0, 0.2)}, roads(3), batch_size=1, out=tmp_path, report=True, videos=1)
    assert (tmp_path / "videos/failure-1.mp4").exists()
    folders = (
        "",
        "videos",
        "drives",
        "report_files",
        "tensorboard",
        "tensorboard/left/reactive",
        "bench2drive",
    )
    mine = {os.path.join(folder, name) for folder in folders for name in ("my-cut.mp4", "notes.csv")}
    for name in mine:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    assert run("idm", road(0), out=tmp_path, overwrite=True).info["scenarios"] == ["road-0"]
    new = {"run.json", "episodes.csv", "episodes.parquet", "drives/000000.arrow.zst", "drives/index.json"}
    assert files_in(tmp_path).keys() == mine | new


@pytest.mark.parametrize("name", ["episodes.csv", "run.json"])
def test_a_folder_that_is_no_run_is_never_touched(name, tmp_path):
    (tmp_path / name).write_text("{}")
    with pytest.raises(SettingsError, match="no run folder"):
        run("brake", road(0), out=tmp_path, overwrite=True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "{}")]


def test_a_newer_format_is_refused(tmp_path):
    info = run([], road(0), out=tmp_path).info
    (tmp_path / "run.json").write_text(json.dumps(info | {"format_version": 99}))
    with pytest.raises(SettingsError, match="format version 99"):
        olcl_gym.load_run(tmp_path)
