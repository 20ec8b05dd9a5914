"""Whatever dies, the failure is recorded, the env goes on, and no process is left."""

import signal
import subprocess
import sys
import time

import psutil
import pytest

from olcl_gym.backends.bench2drive.processes import ProcessError
from olcl_gym.backends.bench2drive.server import is_listening, reserve_ports
from tests.backends.bench2drive import town
from tests.backends.bench2drive.driving import drive, kill, wait_for

AHEAD = [0.3, 0.0]
ROUTE = {"scenario": town.SHORT}


@pytest.mark.parametrize(
    ("victim", "cause"), [("olcl_evaluator", "The evaluator crashed"), ("fake_server", "CARLA crashed")]
)
def test_a_killed_process_is_a_recorded_failure_and_the_next_route_runs(make, victim, cause):
    env = make()
    env.reset(options=ROUTE)
    env.step(AHEAD)
    started = town.descendants("-port")
    kill(victim)
    *_, terminated, truncated, info = env.step(AHEAD)
    assert (terminated, truncated, info["record"]["status"]) == (False, True, "Failed - Simulation crashed")
    assert cause in info["failure"]
    wait_for(lambda: not any(map(town.is_alive, started)))
    assert drive(env, lambda _: AHEAD, town.SHORT)["is_success"]


def test_a_pause_between_steps_is_no_hang_but_a_frozen_server_is(make):
    env = make()
    env.reset(options=ROUTE)
    env.unwrapped.backend._run._evaluator.timeout = 1.5  # only now, since starting can be slow
    time.sleep(2)
    assert not env.step(AHEAD)[3]
    town.descendants("fake_server")[0].suspend()
    assert "did not answer within 1.5 s" in env.step(AHEAD)[4]["failure"]


def test_the_evaluators_own_clean_up_after_a_crash_never_runs(make):
    with pytest.raises(ProcessError, match="The scenario could not be loaded"):
        make().reset(options={"scenario": town.BROKEN})


def test_a_server_that_cannot_start_is_quoted(make, tmp_path):
    town.install_carla(tmp_path, {})
    (tmp_path / "CarlaUE4.sh").write_text("#!/bin/sh\necho Cannot find a compatible Vulkan device\nexit 1\n")
    with pytest.raises(ProcessError, match=r"(?s)ended at start-up.*compatible Vulkan device"):
        make(carla_root=tmp_path).reset()


def test_envs_run_side_by_side_and_close_only_their_own(make):
    first, second = make(), make()
    first.reset(options=ROUTE)
    second.reset(options=ROUTE)
    assert len({process.cmdline()[-2] for process in town.descendants("fake_server")}) == 2
    first.close()
    assert len(town.descendants("fake_server")) == 1
    assert "failure" not in second.step(AHEAD)[4]


def test_a_running_server_is_used_and_left_running(make):
    with reserve_ports() as reservation:
        port = reservation.getsockname()[1] + 1
        server = subprocess.Popen(
            [sys.executable, town.DOUBLES / "fake_server.py", f"-carla-rpc-port={port}"]
        )
        try:
            wait_for(lambda: is_listening("127.0.0.1", port))
            env = make(server=f"127.0.0.1:{port}")
            assert drive(env, lambda _: AHEAD, town.SHORT)["is_success"]
            env.reset(options=ROUTE)
            env.close()
            assert server.poll() is None and not town.descendants("CarlaUE4")
            env.reset(options=ROUTE)
        finally:
            server.kill()
            server.wait()
        assert f"No CARLA server is listening at 127.0.0.1:{port}" in env.step(AHEAD)[4]["failure"]


OWNER = """
import os, time
from pathlib import Path
from olcl_gym.backends.bench2drive.server import Server
server = Server(Path(os.environ["CARLA_ROOT"]), None, 0, Path.cwd(), 60)
server.start()
print("ready", flush=True)
time.sleep(600)
"""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_children_end_however_their_owner_does(doubles, tmp_path, ending):
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + OWNER
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, cwd=tmp_path) as owner:
        assert owner.stdout.readline() == b"ready\n"
        started = psutil.Process(owner.pid).children(recursive=True)
        assert len(started) == 4  # two shells, the launcher and the server
        owner.send_signal(ending)
    wait_for(lambda: not any(map(town.is_alive, started)))
