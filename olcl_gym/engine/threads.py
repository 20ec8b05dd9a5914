"""The threads that share the rows of a batch."""

import os
import queue
import threading
import time
import weakref

from olcl_gym.conventions import Array
from olcl_gym.processes import usable_cores
from olcl_gym.sim.scene import CELLS_KEPT, Scratch
from olcl_gym.sim.stages import await_total, help_out, meeting_place, run_together
from olcl_gym.sim.world import World

LEAST_ROWS = 32  # for each thread: fewer are done before it has joined in
_CELLS_IN_ALL = 4 * CELLS_KEPT  # that the helping threads keep, however many there are


def useful_threads(threads: int, rows: int) -> int:
    """How many of the threads asked for can make a step faster."""
    return max(min(threads, usable_cores(), rows // LEAST_ROWS), 1)


class Threads:
    """Helpers of the calling thread. Between quick steps they wait in a kernel, and otherwise they sleep.

    The caller takes over any rows that they have not begun, so it never waits for one to wake.
    """

    def __init__(self, count: int, rows: int) -> None:
        self._count, self._rows = count, rows
        self._start()

    def _start(self) -> None:
        self._process, self._meeting = os.getpid(), meeting_place(self._rows, self._count)
        self._asleep: list[queue.SimpleQueue[bool]] = []
        self._errors: list[BaseException] = []
        cells = min(1 << (_CELLS_IN_ALL // self._count).bit_length() - 1, CELLS_KEPT)
        alarms = [queue.SimpleQueue[bool]() for _ in range(1, self._count)]
        helpers = [
            threading.Thread(
                target=_help,
                args=(self._meeting, number, cells, alarm, self._asleep, self._errors),
                daemon=True,
            )
            for number, alarm in enumerate(alarms, 1)
        ]
        self._asleep += alarms
        for helper in helpers:
            helper.start()
        self.close = weakref.finalize(self, _dismiss, alarms, helpers)

    def run(self, world: World, stages: Array, output: Array) -> int:
        """Run the stages for all rows, and return the sum of their counts."""
        if self._process != os.getpid():  # threads do not survive a fork
            self.close.detach()
            self._start()
        while self._asleep:
            self._asleep.pop().put(True)
        total = run_together(world, stages, output, self._meeting)
        try:
            return self._wait() if total < 0 else total
        except KeyboardInterrupt:
            self._wait()  # the helpers still write to arrays that the caller would free
            raise

    def _wait(self) -> int:
        while (total := await_total(self._meeting)) < 0:
            if self._errors:
                raise self._errors[0]
            time.sleep(0)  # a helper that has lost its core may have this one
        return total


def _help(
    meeting: Array, number: int, cells: int, alarm: queue.SimpleQueue, asleep: list, errors: list
) -> None:
    scratch = Scratch.empty(cells)
    try:
        while alarm.get():
            help_out(meeting, number, scratch)
            asleep.append(alarm)
    except BaseException as error:
        errors.append(error)


def _dismiss(alarms: list[queue.SimpleQueue], helpers: list[threading.Thread]) -> None:
    for alarm in alarms:
        alarm.put(False)
    for helper in helpers:
        if helper is not threading.current_thread():  # garbage is collected on any thread
            helper.join()
