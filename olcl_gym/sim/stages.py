"""Run a list of kernels over the rows of a world, on one thread or several, without the GIL.

A stage is a kernel `(world, word, first, end) -> count` and a word for it, such as a bundle's address.
Stages are called by address, so each is compiled only if it is used, and one call from Python runs them all.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from olcl_gym.conventions import Array
from olcl_gym.kernels.bundle import bundle_type
from olcl_gym.kernels.jit import inline, kernel
from olcl_gym.kernels.memory import (
    CACHE_LINE,
    aligned_zeros,
    atomic_add,
    atomic_read,
    atomic_write,
    borrowed,
    pointer,
)
from olcl_gym.sim.scene import Scratch
from olcl_gym.sim.world import World, world_at

CHUNK = 64  # rows that go through all stages together, while their data is in the processor's cache
SPINS = 500_000  # looks, some 0.2 ms, before a thread stops waiting for others

# Threads meet in an int64 array with a cache line in each row. These rows come first, then one for each
# thread, which holds the next world row of its share and the share's end.
_JOB, _DONE, _SHARES = range(3)
_NUMBER, _WORLD, _STAGES, _STAGE_COUNT = range(4)  # in the job's row
_ROWS, _TOTAL = range(2)  # in the row of what is done

_ARGUMENTS = bundle_type(World), types.int64, types.int64, types.int64


class Stage(NamedTuple):
    """A kernel, and the word that it is given."""

    function: Callable[[World, int, int, int], int]
    word: int = 0


def stage_table(stages: Iterable[Stage]) -> Array:
    """(stages, 2) int64: each kernel's address, and its word."""
    return np.array([(_address(stage.function), stage.word) for stage in stages], np.int64).reshape(-1, 2)


def meeting_place(rows: int, threads: int) -> Array:
    """The array in which threads share out the rows of a world."""
    meeting = aligned_zeros((_SHARES + threads) * CACHE_LINE // 8, np.int64).reshape(_SHARES + threads, -1)
    meeting[_SHARES:, :2] = np.arange(1, threads + 1)[:, None] * rows // threads
    return meeting


@functools.cache
def _address(function: Any) -> int:
    function.compile(_ARGUMENTS)
    compiled = function.overloads[_ARGUMENTS]
    assert types.unliteral(compiled.signature.return_type) == types.int64
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@intrinsic
def _call_stage(typing_context: Any, address: Any, world: Any, word: Any, first: Any, end: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convention = context.call_conv
        function = builder.inttoptr(
            args[0], convention.get_function_type(types.int64, _ARGUMENTS).as_pointer()
        )
        status, count = convention.call_function(builder, function, types.int64, _ARGUMENTS, args[1:])
        with builder.if_then(status.is_error, likely=False):
            convention.return_status_propagate(builder, status)
        return count

    return types.int64(types.int64, *_ARGUMENTS), generate


@inline
def _run_chunk(world: World, stages: Array, first: int, end: int) -> int:
    total = 0
    for stage in range(len(stages)):
        total += _call_stage(stages[stage, 0], world, stages[stage, 1], first, end)  # type: ignore[call-arg]
    return total


@kernel
def run_alone(world: World, stages: Array, output: Array) -> int:
    """Run the stages for all rows, and return the sum of their counts. `output` may be empty."""
    world.output[0] = output.ctypes.data if output.size else 0
    total = 0
    for first in range(0, len(world.envs), CHUNK):
        total += _run_chunk(world, stages, first, min(first + CHUNK, len(world.envs)))
    return total


@kernel
def run_together(world: World, stages: Array, output: Array, meeting: Array) -> int:
    """As `run_alone`, beside any threads that are in `help_out`. Returns what `await_total` does."""
    world.output[0] = output.ctypes.data if output.size else 0
    meeting = borrowed(meeting)
    job = meeting[_JOB]
    job[_WORLD], job[_STAGES], job[_STAGE_COUNT] = world.address, stages.ctypes.data, len(stages)
    meeting[_DONE, _ROWS] = meeting[_DONE, _TOTAL] = 0
    for share in range(_SHARES, len(meeting)):
        atomic_write(meeting[share], meeting[share - 1, 1] if share > _SHARES else 0)
    atomic_write(job, job[_NUMBER] + 1)
    _take_chunks(meeting, 0, world.scratch_address)
    return await_total(meeting)


@kernel
def await_total(meeting: Array) -> int:
    """The sum of the stages' counts once all rows are done, or -1 if that takes long."""
    for _ in range(SPINS):
        if atomic_read(meeting[_DONE]) == meeting[-1, 1]:
            return meeting[_DONE, _TOTAL]
    return -1


@kernel
def help_out(meeting: Array, thread: int, scratch: Scratch) -> None:
    """Take part in each job as it comes, until none has come for a while."""
    meeting, seen, spins = borrowed(meeting), -1, 0
    while spins < SPINS:
        number = atomic_read(meeting[_JOB])
        spins += 1
        if number != seen:
            seen, spins = number, 0
            _take_chunks(meeting, thread, scratch.address)


@kernel
def _take_chunks(meeting: Array, thread: int, scratch: int) -> None:
    """Do this thread's own share, and then what is left of the others', in case they are late."""
    threads, job, rows, total = len(meeting) - _SHARES, meeting[_JOB], 0, 0
    for other in range(thread, thread + threads):
        share = meeting[_SHARES + other % threads]
        while atomic_read(share) < share[1]:
            # Chunks shrink towards a share's end, so that threads finish together.
            size = min(max((share[1] - atomic_read(share)) // 4, CHUNK // 8), CHUNK)
            first = atomic_add(share, size)
            if first < share[1]:
                # The job is read only now, since it cannot change while a chunk of it is unfinished.
                stages = numba.carray(pointer(job[_STAGES]), (job[_STAGE_COUNT], 2), np.int64)
                end = min(first + size, share[1])
                total += _run_chunk(world_at((job[_WORLD], scratch)), stages, first, end)
                rows += end - first
    if rows:
        atomic_add(meeting[_DONE][_TOTAL:], total)
        atomic_add(meeting[_DONE], rows)
