"""Child processes that never outlive this one, and the private socket to them."""

import contextlib
import os
import re
import select
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from olcl_gym.backends.bench2drive.guest import olcl_wire
from olcl_gym.errors import OlclError
from olcl_gym.scenarios.readers.carla import guest as map_guest

GUEST = Path(__file__).parent / "guest"

# The shell leads a process group of its own, and kills that group when the command ends or when its
# standard input closes. The kernel closes it however this process dies, so no signal handler is needed.
_GUARD = '{ "$@"; echo "Exit status $?"; kill -KILL 0; } & read _; kill -KILL 0'
_CHECK_EVERY = 1.0  # s of silence between checks on whatever a child is waiting for
_QUOTED_CHARACTERS = 20_000
_COLOURS = re.compile(r"\x1b\[\d*m")
_TRACEBACK = re.compile(r"^Traceback .*\n(?: .*\n)+.*", re.MULTILINE)


class ProcessError(OlclError):
    """The server, the evaluator or an agent ended, hung or could not start."""


class Child:
    """A command and everything that it starts. Its output goes to a log file."""

    def __init__(self, name: str, command: Sequence[str | Path], log: Path, **options: Any) -> None:
        self.name, self.log = name, log
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as output:
            self._log_start = output.tell()
            self._guard = subprocess.Popen(
                ["/bin/sh", "-c", _GUARD, "olcl-guard", *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                **options,
            )

    @property
    def running(self) -> bool:
        return self._guard.poll() is None

    def output(self) -> str:
        """What the command has printed, without colours."""
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return _COLOURS.sub("", log.read().decode(errors="replace"))

    def failure(self, what: str) -> ProcessError:
        """An error that says what happened, and quotes the log's last traceback, or else its end."""
        text = self.output()[-_QUOTED_CHARACTERS:]
        lines = [text, *_TRACEBACK.findall(text)][-1].strip().splitlines()[-10:]
        return ProcessError("\n    ".join([f"{self.name} {what}. From {self.log}:", *lines]))

    def stop(self) -> None:
        """Kill the command and its descendants, and wait until they have let go of ports and memory."""
        family: list[psutil.Process] = []
        if self.running:  # a running guard has not been reaped, so its id is still its own
            with contextlib.suppress(psutil.Error):
                family = psutil.Process(self._guard.pid).children(recursive=True)
            os.killpg(self._guard.pid, signal.SIGKILL)
        self._guard.communicate()
        deadline = time.monotonic() + 10
        for process in family:
            with contextlib.suppress(psutil.Error):
                process.kill()  # it may have left the group
                while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                    time.sleep(0.002)


class Guest(Child):
    """A script of the `guest` folder in another interpreter, on a socket that has no name to connect to."""

    def __init__(
        self,
        name: str,
        python: str,
        script: Sequence[str | Path],
        *,
        log: Path,
        cwd: Path,
        paths: Sequence[Path],
        variables: Mapping[str, str],
        timeout: float,
    ) -> None:
        self._socket, theirs = socket.socketpair()
        self._file = tempfile.TemporaryFile()
        self._wire: olcl_wire.Wire | None = olcl_wire.Wire(self._socket, self._file.fileno())
        inherited = theirs.fileno(), self._file.fileno()
        self.timeout = timeout
        env = guest_environment(paths) | dict(variables) | {olcl_wire.VARIABLE: "{} {}".format(*inherited)}
        with theirs:
            command = [python, "-u", GUEST / script[0], *script[1:]]
            super().__init__(name, command, log, cwd=cwd, env=env, pass_fds=inherited)

    def ask(self, message: dict[str, Any], check: Callable[[], None] = lambda: None) -> dict[str, Any] | None:
        """Send a message and wait for the answer; None if the guest ends instead.

        `check` is called while the guest is silent, and may raise to give up early.
        """
        assert self._wire
        deadline = time.monotonic() + self.timeout
        self._socket.settimeout(self.timeout)
        waiting = select.poll()
        waiting.register(self._socket, select.POLLIN)
        try:
            self._wire.send(message)
            while not waiting.poll(1000 * min(_CHECK_EVERY, self.timeout)):
                check()
                if time.monotonic() > deadline:
                    raise TimeoutError
            return self._wire.receive()
        except TimeoutError:
            raise self.failure(f"did not answer within {self.timeout:g} s") from None
        except ConnectionError:
            return None

    def stop(self) -> None:
        super().stop()
        self._socket.close()
        self._file.close()
        self._wire = None  # unmaps its memory


def guest_environment(paths: Sequence[Path]) -> dict[str, str]:
    """This process's environment, with `paths` first on the import path."""
    inherited = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    # An agent's SAVE_PATH makes it write images at every tick; it is set only where it is meant.
    env = {name: value for name, value in os.environ.items() if name != "SAVE_PATH"}
    return env | {"PYTHONPATH": os.pathsep.join([*map(str, paths), *map_guest.__path__, *inherited])}
