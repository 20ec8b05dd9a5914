"""Run Bench2Drive's evaluator, with its source as it is, against a server that is already up.

Left to itself the evaluator always starts a server, and after a crash it kills processes by name,
whoever owns them. Its module is therefore given a `subprocess` that starts nothing. Routes,
scenarios, criteria and scores are untouched.

Usage: olcl_evaluator.py --port PORT [the evaluator's other flags]
"""

from __future__ import annotations

import importlib
import os
import sys
import time
import traceback
from types import SimpleNamespace
from typing import Any

SERVER_START_WAIT = 30  # s that the evaluator sleeps for the server that it believes it started


def disarm(evaluator: Any, server_port: int) -> None:
    """Take the starting and killing of processes out of the evaluator's hands."""
    next_free_port = evaluator.find_free_port
    evaluator.find_free_port = lambda port: port if port == server_port else next_free_port(port)
    evaluator.subprocess = SimpleNamespace(Popen=lambda *_, **__: SimpleNamespace(pid=None, returncode=None))
    evaluator.atexit = SimpleNamespace(register=lambda *_: None)
    evaluator.time = SimpleNamespace(**{**vars(time), "sleep": _sleep_unless_for_server})


def _sleep_unless_for_server(seconds: float) -> None:
    if seconds < SERVER_START_WAIT:
        time.sleep(seconds)


def main() -> None:
    status = 1
    try:
        evaluator = importlib.import_module("leaderboard.leaderboard_evaluator")
        disarm(evaluator, int(sys.argv[2]))
        evaluator.main()
    except SystemExit as exit:
        status = int(bool(exit.code))
    except Exception:
        traceback.print_exc()
    finally:
        # The record is on disk. After a crash, the evaluator's threads would block a normal exit.
        os._exit(status)


if __name__ == "__main__":
    main()
