"""A small process that times another's calls, and ends a worker whose owner has gone.

It is a process and not a thread because a thread cannot run while C code holds the GIL. This file is
also its script, so it imports only the standard library.
"""

import contextlib
import mmap
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from typing import IO

NOTICE_AFTER = 60.0  # s after which a call that has not returned is named on standard error
# Ends a process whose call has overrun its limit. Nothing else sends it, so the exit status tells why.
TIMEOUT_SIGNAL = getattr(signal, "SIGVTALRM", signal.SIGTERM)
IS_AVAILABLE = os.name == "posix"

# The shared memory holds three doubles, then the caller's name. The count is odd during a call.
_COUNT, _NOTICE, _LIMIT = range(3)
_NAME_AT, _SIZE = 24, 8192
_POLL_EVERY = 50  # ms
_SIGNAL_GRACE = 2.0  # s that a process gets to die of TIMEOUT_SIGNAL, before it is killed


class Watchdog:
    """Times each `with` block of this process, once `watch` has said whose calls they are.

    Args:
        lifeline: In a worker, the pipe from its owner. When that closes, or the worker dies, the
            worker's whole process group is killed.
    """

    def __init__(self, lifeline: IO[bytes] | None = None) -> None:
        self._process: subprocess.Popen | None = None
        self._is_workers = lifeline is not None
        if self._is_workers:
            self._start(lifeline)

    def watch(self, caller: str, limit: float | None) -> "Watchdog":
        """Name the calls that follow. This process is ended if one takes more than `limit` seconds."""
        if self._process is None:
            self._start(None)
        self._numbers[_NOTICE], self._numbers[_LIMIT] = NOTICE_AFTER, limit or float("inf")
        name = caller.encode(errors="backslashreplace")[: _SIZE - _NAME_AT - 1] + b"\0"
        self._memory[_NAME_AT : _NAME_AT + len(name)] = name
        return self

    def __enter__(self) -> None:
        self._numbers[_COUNT] += 1

    def __exit__(self, *_: object) -> None:
        self._numbers[_COUNT] += 1

    def close(self) -> None:
        """End the watchdog's process, until the next `watch`. A worker's lasts as long as the worker."""
        if self._process is not None and not self._is_workers:
            with self._process:
                self._process.kill()
            self._process = None

    def _start(self, lifeline: IO[bytes] | None) -> None:
        with tempfile.TemporaryFile() as file:
            file.truncate(_SIZE)
            self._memory = mmap.mmap(file.fileno(), _SIZE)
            self._numbers = memoryview(self._memory)[:_NAME_AT].cast("d")
            if IS_AVAILABLE:
                self._process = subprocess.Popen(
                    [sys.executable, "-I", "-S", __file__, str(os.getpid())],
                    stdin=lifeline or subprocess.PIPE,
                    stdout=file,
                    # Outside a worker it leads its own group, which keeps Ctrl-C from it and is all it kills.
                    process_group=None if lifeline else 0,
                )


def _guard(watched: int) -> None:
    """Poll the shared memory, which is standard output, until standard input hangs up or `watched` dies."""
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # so that it may write to the terminal from its own group
    memory = mmap.mmap(1, _SIZE)
    numbers = memoryview(memory)[:_NAME_AT].cast("d")
    lifeline = select.poll()
    lifeline.register(0, select.POLLHUP)
    call, since, is_named = 0.0, 0.0, False
    while not lifeline.poll(_POLL_EVERY) and os.getppid() == watched:
        if (latest := numbers[_COUNT]) != call:
            call, since, is_named = latest, time.monotonic(), False
        if call % 2 == 0:
            continue
        waited = time.monotonic() - since
        if waited > numbers[_NOTICE] and not is_named:
            is_named = True
            _give_notice(memory[_NAME_AT:].partition(b"\0")[0], waited, numbers[_LIMIT])
        if waited > numbers[_LIMIT] + _SIGNAL_GRACE:
            return
        if waited > numbers[_LIMIT]:
            os.kill(watched, TIMEOUT_SIGNAL)


def _give_notice(caller: bytes, waited: float, limit: float) -> None:
    advice = "--timeout SECONDS fails such episodes, and lets the run go on."
    if limit < float("inf"):
        advice = f"Its episode fails at {limit:g} s."
    with contextlib.suppress(OSError):
        os.write(2, b"\nolcl-gym: no action for %.0f s from %s. %s\n" % (waited, caller, advice.encode()))


if __name__ == "__main__":
    try:
        _guard(int(sys.argv[1]))
    finally:
        os.killpg(0, signal.SIGKILL)
