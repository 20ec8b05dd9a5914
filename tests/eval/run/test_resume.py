import json
import signal
import sys
import tempfile
import types
import weakref

import gymnasium as gym
import numba
import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import olcl_gym
from olcl_gym.agents.adapters import as_policy
from olcl_gym.errors import OlclError, SettingsError
from olcl_gym.eval.run.fingerprint import fingerprint
from olcl_gym.scenarios import pack_scenarios
from tests.eval.run.samples import noisy, road, roads, run, saved_parts, start_olcl, wait_until

FRAGILE = "tests.eval.run.samples:Fragile"


def test_ctrl_c_and_kill_9_lose_nothing_and_repeat_nothing(store, tmp_path):
    out, mark, saved = tmp_path / "run", tmp_path / "waiting", {}
    command = ["--scenarios", store, "--policy", FRAGILE, "--batch-size", 2, "--out", out]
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
    with pytest.raises(SettingsError, match="unfinished"):
        olcl_gym.load_run(out)
    resumed = run(FRAGILE, store, batch_size=2, out=out)
    assert saved_parts(out).items() >= saved.items()
    assert_frame_equal(resumed.episodes, run(FRAGILE, store).episodes, check_exact=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("name", ["drives/.000002.arrow.zst", ".episodes.parquet", ".episodes.csv"])
def test_a_full_disk_is_explained_and_the_run_can_be_finished(name, store, tmp_path):
    def fill_disk(observation):
        if is_full and not (tmp_path / f"{name}.unfinished").is_symlink():
            (tmp_path / f"{name}.unfinished").symlink_to("/dev/full")
        return noisy(observation)

    is_full, arguments = {True}, {"batch_size": 4, "modes": "reactive"}
    with pytest.raises(OlclError, match=r"Cannot write .*No space left on device.*same command"):
        run(fill_disk, store, out=tmp_path, **arguments)
    saved = saved_parts(tmp_path)
    is_full.clear()
    resumed = run(fill_disk, store, out=tmp_path, **arguments)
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
    assert_frame_equal(run("brake", store, batch_size=4, out=tmp_path).episodes, whole.episodes)


def scaled(weights):
    return lambda observation: weights * 0.1


def test_a_changed_run_is_refused_and_left_as_it_is(tmp_path):
    store, out = tmp_path / "a.olcl", tmp_path / "run"
    pack_scenarios(roads(2), store)
    same = {"policies": {"mine": scaled(np.zeros(2))}, "scenarios": store, "out": out}
    first, saved = run(**same), saved_parts(out)
    for change, message in [
        ({"horizon": 3.0}, "horizon was 4.0, and is now 3.0"),
        ({"limit": 1}, "limit was None"),
        ({"policies": {"mine": scaled(np.ones(2))}}, "the policy mine changed"),
        ({"policies": {"mine": lambda observation: (0, 0)}}, "the policy mine changed"),
        ({"scenarios": roads(2)}, "the scenarios changed"),
    ]:
        with pytest.raises(SettingsError, match=message):
            run(**same | change)
    again = run(**same | {"policies": {"mine": scaled(np.zeros(2))}, "scenarios": [str(store)]})
    assert_frame_equal(again.episodes, first.episodes)
    pack_scenarios(roads(3)[1:], store, overwrite=True)
    with pytest.raises(SettingsError, match="the scenarios changed"):
        run(**same)
    assert saved_parts(out) == saved


def test_a_fingerprint_follows_a_modules_code_and_the_weights_that_it_loads(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    file, weights = tmp_path / "loaded_policy.py", tmp_path / "weights.npy"

    def of(sign, values):
        np.save(weights, values)
        head = f"import time, numpy\nW, T = numpy.load({str(weights)!r}), time.time()\n"
        file.write_text(f"{head}def act(obs):\n    return {sign}W + 0 * T\n")
        sys.modules.pop("loaded_policy", None)
        return fingerprint(f"{file}:act", as_policy(f"{file}:act"))

    assert of("+", [0, 1]) == of("+", [0, 1])
    assert len({of("+", [0, 1]), of("-", [0, 1]), of("+", [1, 1])}) == 3


def test_taking_a_fingerprint_disturbs_nothing_that_a_policy_holds(tmp_path):
    with (tmp_path / "log").open("w") as log, tempfile.TemporaryDirectory() as scratch:
        held = types.SimpleNamespace(log=log, finalizer=weakref.finalize(log, int), scratch=scratch)
        held.itself = held
        assert fingerprint(held) == fingerprint(held)
        assert held.finalizer.alive and log.write("open")


def test_compiling_a_function_leaves_its_fingerprint_as_it_was():
    double, triple = numba.njit(lambda x: 2 * x), numba.njit(lambda x: 3 * x)
    before = fingerprint(double)
    assert double(1) == 2 and fingerprint(double) == before != fingerprint(triple)


def test_a_changed_model_file_is_refused(tmp_path):
    sb3 = pytest.importorskip("stable_baselines3")
    env, file = gym.make("olcl/Drive-v0", scenarios=road(0)), tmp_path / "model.zip"
    sb3.PPO("MlpPolicy", env, seed=0).save(file)
    assert run(file, road(0), out=tmp_path / "run").ok and run(file, road(0), out=tmp_path / "run").ok
    sb3.PPO("MlpPolicy", env, seed=1).save(file)
    with pytest.raises(SettingsError, match=r"model\.zip changed"):
        run(file, road(0), out=tmp_path / "run")
    first, again, other = (fingerprint(sb3.PPO("MlpPolicy", env, seed=seed)) for seed in (0, 0, 1))
    assert first == again != other


def test_overwrite_removes_the_run_and_nothing_else(tmp_path):
    run("brake", roads(3), batch_size=1, out=tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(SettingsError, match="Unknown policy"):
        run("imd", road(0), out=tmp_path, overwrite=True)
    assert len(saved_parts(tmp_path)) == 3
    assert run("idm", road(0), out=tmp_path, overwrite=True).info["scenarios"] == ["road-0"]
    assert len(saved_parts(tmp_path)) == 1 and (tmp_path / "notes.txt").read_text() == "mine"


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
