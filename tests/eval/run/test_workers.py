import importlib.util
import os
import signal
import threading
from unittest import mock

import fsspec
import psutil
import pytest
from pandas.testing import assert_frame_equal

import olcl_gym
from olcl_gym.errors import OlclError, SettingsError
from olcl_gym.eval.run import logged_scenes as scene_work
from olcl_gym.metrics import Metric, declare
from tests.eval.run.ray_head import LOOPBACK_ONLY, ray_head
from tests.eval.run.samples import noisy_batch, road, roads, run, saved_parts, start_olcl, wait_until

FRAGILE = "tests.eval.run.samples:Fragile"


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


def test_workers_end_when_the_run_is_killed(store, tmp_path):
    mark = tmp_path / "waiting"
    command = [
        "--scenarios",
        store,
        "--limit",
        1,
        "--policy",
        FRAGILE,
        "--workers",
        2,
        "--out",
        tmp_path / "run",
    ]
    process = start_olcl(*command, WAIT_IN="road-0", MARK=mark)
    wait_until(lambda: mark.exists() and mark.read_text(), process)
    assert int(mark.read_text()) != process.pid
    process.kill()
    process.communicate(timeout=60)  # returns once the worker has closed the error stream that it shares


def test_a_worker_that_cannot_see_the_scenes_stops_the_run(store):
    with fsspec.open("memory://runner/roads.olcl", "wb") as file:
        file.write(store.read_bytes())
    with pytest.raises(OlclError, match="does not see the scenario files"):
        run("brake", "memory://runner/roads.olcl", workers=2)


def test_a_large_run_of_baselines_is_the_same_on_every_core_as_on_one(store, monkeypatch):
    monkeypatch.setattr(scene_work, "_CORES", 2)
    arguments = {"seeds": 42, "metrics": "ade", "batch_size": 3, "start_noise": (0.5, 0, 0)}
    with mock.patch.object(scene_work, "LocalWorker", wraps=scene_work.LocalWorker) as start_worker:
        alone, helped = (run("brake", store, workers=workers, **arguments) for workers in (1, None))
    assert start_worker.call_count == 1
    assert_frame_equal(helped.episodes, alone.episodes, check_exact=True)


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
def test_ray_gives_the_same_table_after_losing_a_worker(store, tmp_path):
    mark, out = tmp_path / "died", tmp_path / "run"
    with ray_head(DIE_ONCE_IN="road-5", MARK=mark) as address:
        command = ["--scenarios", store, "--policy", FRAGILE, "--ray", address, "--out", out]
        process = start_olcl(*command, **LOOPBACK_ONLY)
        output = process.communicate()
    assert process.returncode == 0 and mark.exists(), output
    assert_frame_equal(olcl_gym.load_run(out).episodes, run(FRAGILE, store).episodes, check_exact=True)
