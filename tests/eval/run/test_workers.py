import ctypes
import importlib.util
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from unittest import mock

import fsspec
import numpy as np
import psutil
import pytest
from pandas.testing import assert_frame_equal

import olcl_gym
from olcl_gym import watchdog
from olcl_gym.agents.adapters import as_policy
from olcl_gym.agents.baselines import Brake
from olcl_gym.errors import OlclError, SettingsError
from olcl_gym.eval.run import logged_scenes, scheduler, workers
from olcl_gym.metrics import Metric, declare
from tests.eval.run.ray_head import LOOPBACK_ONLY, ray_head
from tests.eval.run.samples import noisy_batch, road, roads, rows, run, saved_parts, start_olcl, wait_until

FRAGILE = "tests.eval.run.samples:Fragile"
STUCK = "tests.eval.run.test_workers:Stuck"
QUICK = {"modes": "nonreactive", "metrics": "ade"}


class Stuck(Brake):
    """Brakes in batches. In road-1 it sleeps once in C code, holding the GIL and deaf to signal handlers."""

    def __init__(self, seconds=300):
        self.seconds = seconds

    def act(self, simulator):
        loaded = np.flatnonzero(simulator.world.envs["status"])
        in_scene = any(simulator.scene(index).scenario.id == "road-1" for index in loaded)
        if in_scene and simulator.world.envs["step"][0] == 20:
            if mark := os.environ.get("STUCK_MARK"):
                helper = subprocess.Popen(["sleep", "300"])
                Path(mark).write_text(f"{os.getpid()} {helper.pid}")
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT])
            ctypes.PyDLL(None).sleep(self.seconds)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM, signal.SIGINT])
        return super().act(simulator)


def noting_gpus():
    """Makes a policy that brakes, and leaves a file that holds the GPUs of the process that made it."""
    Path(os.environ["NOTES"], str(os.getpid())).write_text(os.environ.get("CUDA_VISIBLE_DEVICES", "unset"))

    def brake(observation):
        wait_until(lambda: len(os.listdir(os.environ["NOTES"])) > int(os.environ["EXPECTED_WORKERS"]))
        return -0.5, 0.0

    return brake


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_workers_give_the_same_table_even_if_one_dies(own_metrics, tmp_path, monkeypatch):
    declare(Metric("end_x", "mine", "m", None, "Where it ends."))(lambda drive: {"end_x": drive.ego["x"][-1]})
    policies = {
        "a": FRAGILE,
        "b": noisy_batch,
        "c": lambda observation: os.write(1, b" ") and (0, 0),
        "d": "idm",
    }
    here, children = run(policies, roads(6), batch_size=2), psutil.Process().children()
    monkeypatch.setenv("DIE_ONCE_IN", "road-3")
    monkeypatch.setenv("MARK", str(tmp_path / "died"))
    shared = run(policies, roads(6), batch_size=2, workers=2)
    assert (tmp_path / "died").exists() and shared.ok
    assert_frame_equal(shared.episodes, here.episodes, check_exact=True)
    assert psutil.Process().children() == children


def test_an_episode_that_always_kills_its_worker_fails_alone(monkeypatch):
    expected = run(FRAGILE, roads(3), modes="reactive").episodes
    monkeypatch.setenv("ALWAYS_DIE_IN", "road-1")
    results = run(FRAGILE, roads(3), modes="reactive", workers=2)
    assert results.failed[["scenario_id", "status"]].to_numpy().tolist() == [["road-1", "crashed"]]
    assert_frame_equal(results.episodes.drop(3), expected.drop(3))


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_stuck_worker_and_its_children_end_with_the_run(store, tmp_path, ending):
    mark = tmp_path / "waiting"
    command = ["--scenarios", store, "--limit", 2, "--policy", STUCK, "--workers", 2, "--metrics", "ade"]
    with start_olcl(*command, "--out", tmp_path / "run", STUCK_MARK=mark) as process:
        wait_until(lambda: mark.exists() and mark.read_text(), process)
        started = [each.pid for each in psutil.Process(process.pid).children(recursive=True)]
        assert set(map(int, mark.read_text().split())) <= set(started)
        process.send_signal(ending)
        deadline = time.monotonic() + 20
        wait_until(lambda: time.monotonic() > deadline or not any(map(is_running, started)))
    assert not any(map(is_running, started))


def test_a_policy_that_hangs_is_named_with_its_scene(monkeypatch, capfd):
    monkeypatch.setattr(watchdog, "NOTICE_AFTER", 1.0)
    children = psutil.Process().children()
    assert run({"slow": Stuck(2)}, roads(3), batch_size=1, **QUICK).ok
    (notice,) = (line for line in capfd.readouterr().err.splitlines() if "no action" in line)
    assert "policy slow, in nonreactive on the scene road-1." in notice and "--timeout" in notice
    assert psutil.Process().children() == children


def test_a_timeout_fails_only_the_episode_that_hangs_in_a_batch():
    results = run({"stuck": STUCK, "brake": "brake"}, roads(3), timeout=1, **QUICK)
    stuck = rows(results, "stuck")
    assert stuck["status"].tolist() == ["ok", "timeout", "ok"] and "within 1 s" in stuck["error"][1]
    assert_frame_equal(stuck.drop(1), rows(results, "brake").drop(1))


@pytest.mark.parametrize(
    ("action", "returned"),
    [
        ("trajectory", np.full((40, 3), 1e300)),
        ("trajectory", np.full((40, 3), "1")),
        ("control", [1e39, 0]),
        ("control", [10**400, 0]),
        ("control", [1j, 0]),
        ("discrete", 3.0),
        ("discrete", True),
        ("discrete", 91),
        ("discrete", np.uint64(2**63)),
    ],
    ids=lambda value: str(value)[:12],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_what_is_no_action_is_the_policys_fault(action, returned):
    results = run({"bad": as_policy(lambda observation: returned, action=action)}, road(0), **QUICK)
    assert rows(results, "bad")["status"].tolist() == ["invalid_action"]


def test_a_worker_that_cannot_see_the_scenes_stops_the_run(store):
    with fsspec.open("memory://runner/roads.olcl", "wb") as file:
        file.write(store.read_bytes())
    with pytest.raises(OlclError, match="does not see the scenario files"):
        run("brake", "memory://runner/roads.olcl", workers=2)


def test_saved_models_spread_over_cores_unasked_and_users_code_does_not(store, tmp_path, monkeypatch):
    sb3 = pytest.importorskip("stable_baselines3")
    sb3.PPO("MlpPolicy", "olcl/Drive-v0", seed=0).save(tmp_path / "model.zip")
    monkeypatch.setattr(logged_scenes, "usable_cores", lambda: 2)
    monkeypatch.setattr(scheduler, "helpers_that_pay", lambda *_: 1)
    monkeypatch.setattr(scheduler, "_FULL_TIME", 0.5)  # the worker takes over once it is ready
    real_run, here = logged_scenes.Evaluator.run, []

    def run_and_wait(evaluator, scenes):
        here.append(scenes)
        if added.called:
            wait_until(lambda: added.call_args.args[0].workers[0].is_ready)
        return real_run(evaluator, scenes)

    policies, arguments = [str(tmp_path / "model.zip"), "brake"], {"batch_size": 2, **QUICK}
    with mock.patch.object(scheduler.Pool, "add", autospec=True, side_effect=scheduler.Pool.add) as added:
        alone = run(policies, store, workers=1, **arguments)
        assert run(FRAGILE, store, **arguments).ok and not added.called
        monkeypatch.setattr(logged_scenes.Evaluator, "run", run_and_wait)
        helped = run(policies, store, **arguments)
    assert added.call_count == 1 and len(here) < 6
    assert_frame_equal(helped.episodes, alone.episodes)


@pytest.mark.parametrize(
    ("cores", "tasks", "gigabytes", "expected"),
    [(16, 1375, 128, 16), (64, 1375, 128, 64), (2, 1375, 128, 1), (16, 4, 128, 0), (16, 1375, 5, 3)],
)
def test_a_long_run_takes_every_core_that_memory_allows(monkeypatch, cores, tasks, gigabytes, expected):
    monkeypatch.setattr(scheduler, "usable_cores", lambda: cores)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: mock.Mock(available=gigabytes * 1e9))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: mock.Mock(rss=0.9e9))
    assert scheduler.helpers_that_pay(tasks, seconds_each=0.5, start_seconds=2) == expected


def test_workers_share_the_visible_gpus_evenly(tmp_path, monkeypatch):
    for name, value in {"CUDA_VISIBLE_DEVICES": "4,7", "NOTES": tmp_path, "EXPECTED_WORKERS": 3}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(workers, "usable_cores", lambda: 3)
    policy = "tests.eval.run.test_workers:noting_gpus"
    assert run(policy, roads(3), batch_size=1, gpus_per_worker=0.5, **QUICK).ok
    assert sorted(note.read_text() for note in tmp_path.iterdir()) == ["4", "4", "4,7", "7"]


@pytest.mark.parametrize(
    ("visible", "share", "count", "message"),
    [("", 1, None, "has 0 GPUs"), ("0", 0.4, 3, "room for 2 workers"), ("0,1,2", 1.5, None, "whole number")],
)
def test_more_workers_than_gpus_hold_are_refused(tmp_path, monkeypatch, visible, share, count, message):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(SettingsError, match=message):
        run("brake", road(0), gpus_per_worker=share, workers=count, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_script_packs_on_workers_without_a_main_guard(tmp_path):
    script = "from olcl_gym.scenarios import pack_scenarios\n"
    script += "print(pack_scenarios('builtin:test:128', 'scenes.olcl', workers=2).packed)\n"
    (tmp_path / "pack.py").write_text(script)
    assert subprocess.check_output([sys.executable, "pack.py"], cwd=tmp_path, text=True) == "128\n"


def test_ctrl_c_stops_the_workers_whichever_thread_receives_it(tmp_path, monkeypatch):
    def interrupt():
        wait_until((tmp_path / "waiting").exists)
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)

    monkeypatch.setenv("WAIT_IN", "road-0")
    monkeypatch.setenv("MARK", str(tmp_path / "waiting"))
    previous, children = signal.signal(signal.SIGINT, signal.default_int_handler), psutil.Process().children()
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        run(FRAGILE, road(0), modes="reactive", metrics="ade", workers=2, out=tmp_path / "run")
    signal.signal(signal.SIGINT, previous)
    assert psutil.Process().children() == children and not saved_parts(tmp_path / "run")


def test_a_policy_that_cannot_be_sent_is_explained():
    lock = threading.Lock()
    with pytest.raises(SettingsError, match='"module:name"'):
        run(lambda observation: lock and (0, 0), road(0), workers=2)


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the ray extra")
def test_ray_shares_gpus_and_survives_a_crash_and_a_hang(store, tmp_path):
    mark, notes, out = tmp_path / "died", tmp_path / "notes", tmp_path / "run"
    notes.mkdir()
    policies = {"fragile": FRAGILE, "stuck": STUCK, "noting": "tests.eval.run.test_workers:noting_gpus"}
    variables = {"NOTES": notes, "EXPECTED_WORKERS": 0}
    command = [word for pair in policies.items() for word in ("--policy", "=".join(pair))]
    command += ["--scenarios", store, "--limit", 6, "--batch-size", 2, "--modes", "nonreactive"]
    command += ["--timeout", 2, "--gpus-per-worker", 0.5, "--out", out]
    with ray_head(DIE_ONCE_IN="road-5", MARK=mark, CUDA_VISIBLE_DEVICES=3, **variables) as address:
        process = start_olcl(*command, "--ray", address, **LOOPBACK_ONLY, **variables)
        output = process.communicate()
    assert process.returncode == 1 and mark.exists(), output
    results, expected = olcl_gym.load_run(out), run({"fragile": FRAGILE}, store, limit=6, modes="nonreactive")
    assert results.failed[["policy", "scenario_id", "status"]].to_numpy().tolist() == [
        ["stuck", "road-1", "timeout"]
    ]
    assert_frame_equal(rows(results, "fragile"), rows(expected, "fragile"), check_exact=True)
    assert {note.read_text() for note in notes.iterdir() if note.name != str(process.pid)} == {"3"}
