"""A layout as one block of bytes that kernels drive in place, and the check that makes that safe.

A block is the packed `SharedScene`, the packed `Mission`, and a last cache line that says where the
mission starts and holds a checksum. Kernels check no indices, so a block from a file is checked once
before it is used: its checksum against damage, and every index against forgery.
"""

import dataclasses
import zlib
from typing import TYPE_CHECKING, Any, ClassVar

import numba
import numpy as np

from olcl_gym.conventions import HISTORY, Array, ObjectKind
from olcl_gym.kernels.bundle import Bundle, array_places, bundle_at, bundle_type
from olcl_gym.kernels.jit import inline, kernel, narrow
from olcl_gym.kernels.memory import CACHE_LINE, pointer
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.layout.parts import LAYOUT_VERSION, MAX_SEGMENTS, Layout, Mission, SharedScene

_SHARED_ARRAYS, _MISSION_ARRAYS = array_places(SharedScene), array_places(Mission)
_LARGEST_TABLE = 512  # bytes
_FAR = 4 * limits.MAX_DISTANCE  # m


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class _Block(Bundle):
    PARTS: ClassVar = {"shared": SharedScene, "mission": Mission}

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


_block_at = bundle_at(_Block)
# Blocks with another key were laid out by another release, and are not used.
LAYOUT_KEY = zlib.crc32(repr((LAYOUT_VERSION, bundle_type(_Block).key)).encode())


def to_block(layout: Layout) -> bytes:
    """The bytes that a store keeps."""
    shared = layout.shared.packed()
    words = np.frombuffer(bytearray(shared + layout.mission.packed() + bytes(CACHE_LINE)), np.int64)
    words[-2] = len(shared)
    words[-1] = _checksum(words)
    return words.tobytes()


def from_block(block: Array) -> Layout | None:
    """The layout in a writable uint8 array, or None if that is not sound."""
    mission = checked_mission(block.ctypes.data, len(block))
    return Layout(SharedScene.unpacked(block), Mission.unpacked(block[mission:])) if mission else None


@kernel
def checked_mission(address: int, size: int) -> int:
    """Where the mission starts in the block at an address, or 0 if the block is not sound."""
    if size < 2 * _LARGEST_TABLE or size % 8 or address % 8:
        return 0
    words = numba.carray(pointer(address), size // 8, np.int64)
    start = words[-2]
    if not _LARGEST_TABLE <= start <= size - _LARGEST_TABLE or start % 8 or words[-1] != _checksum(words):
        return 0
    if not (_arrays_fit(words, _SHARED_ARRAYS) and _arrays_fit(words[start // 8 :], _MISSION_ARRAYS)):
        return 0
    block = _block_at((address, address + start))
    sound = (
        _shapes_agree(block) and _logs_are_sound(block) and _paths_are_sound(block) and _map_is_sound(block)
    )
    return start if sound else 0


@kernel
def _checksum(words: Array) -> int:
    """A hash of all but the last word, in a form that the compiler turns into vector instructions."""
    total = 0
    for index in range(len(words) - 1):
        mixed = (words[index] ^ index) * 0x2545F4914F6CDD1D
        total += mixed ^ (mixed >> 29)
    return total


@kernel
def _arrays_fit(words: Array, arrays: Array) -> bool:
    """Whether each array that a bundle's table lists lies within these words."""
    for row in range(len(arrays)):
        place, size = arrays[row, 0], arrays[row, 2]
        for axis in range(arrays[row, 1]):
            if not 0 <= words[place + 1 + axis] < 2**26:
                return False
            size *= words[place + 1 + axis]
        if words[place] % 8 or not 0 <= words[place] <= 8 * len(words) - size:
            return False
    return True


@kernel
def _rises_to(starts: Array, total: int) -> bool:
    """Whether an array of starts cuts `total` items into consecutive runs."""
    rises = starts[0] == 0 and starts[-1] == total
    for index in range(1, len(starts)):
        rises &= starts[index] >= starts[index - 1]
    return rises


@kernel
def _all_within(values: Array, low: float, high: float) -> bool:
    inside = True
    for index in range(len(values)):
        inside &= (values[index] >= low) & (values[index] < high)
    return inside


@inline
def _shapes_agree(block: _Block) -> bool:
    (tracks, steps), lights, segments = (
        block.state_at.shape,
        len(block.light_points),
        len(block.segment_features),
    )
    return (
        0 < tracks <= limits.MAX_OBJECTS
        and tracks * steps <= limits.MAX_STATES
        and HISTORY <= block.own_start < block.log_end == block.last_step < steps <= limits.MAX_STEPS
        and not (block.live or block.version_1)
        and len(block.log) == len(block.log_arcs) == len(block.frame_starts) - 1 == steps
        and len(block.path_starts) == len(block.id_starts) == tracks + 1
        and block.light_states.shape == (steps, lights)
        and block.light_points.shape[1] == len(block.origin) == 3
        and block.segments.shape == (6, segments)
        and 0 <= block.edges_end <= block.lanes_end <= segments <= MAX_SEGMENTS
        and len(block.route) == len(block.leeway) > 1
        and _rises_to(block.frame_starts, len(block.states))
        and _rises_to(block.path_starts, len(block.waypoints))
        and _rises_to(block.id_starts, len(block.id_text))
    )


@inline
def _logs_are_sound(block: _Block) -> bool:
    """Each frame lists a track at most once, `state_at` leads to just those states, and values are finite."""
    listed = 0
    for track in range(len(block.state_at)):
        for step in range(len(block.log)):
            listed += block.state_at[track, step] != -1
    if listed != len(block.states):
        return False
    for step in range(len(block.log)):
        for index in range(block.frame_starts[step], block.frame_starts[step + 1]):
            state = block.states[index]
            if not 0 < state.track < len(block.state_at) or block.state_at[state.track, step] != index:
                return False
    return _states_are_sound(block.states) and _states_are_sound(block.log[: block.log_end + 1])


@kernel
def _states_are_sound(states: Array) -> bool:
    sound = True
    for index in range(len(states)):
        state = states[index]
        sound &= (abs(state.x) + abs(state.y) + abs(state.z) < narrow(_FAR)) & (
            min(state.length, state.width) >= 0
        )
        sound &= abs(state.vx) + abs(state.vy) + state.length + state.width < narrow(3 * limits.MAX_SPEED)
        sound &= (ObjectKind.VEHICLE.value <= state.kind) & (state.kind <= ObjectKind.OTHER.value)
    return sound


@inline
def _paths_are_sound(block: _Block) -> bool:
    """A path has one waypoint for each state of its track, in order, and look-ahead always advances."""
    for track in range(len(block.state_at)):
        index, end = block.path_starts[track], block.path_starts[track + 1]
        for step in range(len(block.log) if index < end else 0):
            if block.state_at[track, step] >= 0:
                if index == end:
                    return False
                waypoint = block.waypoints[index]
                if waypoint.step != step or waypoint.state != block.state_at[track, step]:
                    return False
                if not (
                    min(index + 1, end - 1) <= waypoint.ahead < end
                    and abs(waypoint.arc) + abs(waypoint.speed) < 1e8
                ):
                    return False
                index += 1
        if index != end:
            return False
    return True


@inline
def _map_is_sound(block: _Block) -> bool:
    sound = _all_within(block.segment_features, 0, len(block.speed_limits))
    for row in range(6):
        sound &= _all_within(block.segments[row], narrow(-_FAR), narrow(_FAR))
    for index in range(len(block.stops)):
        sound &= block.stops[index].light < len(block.light_points) and abs(block.stops[index].arc) < _FAR
    for index in range(len(block.stop_lines)):
        sound &= block.stop_lines[index].light < len(block.light_points)
    for index in range(len(block.route)):
        point = block.route[index]
        sound &= abs(point.x) + abs(point.y) < _FAR and abs(point.cos) + abs(point.sin) < 2
        sound &= not (point.speed_limit <= 0 or point.speed_limit > limits.MAX_SPEED)
    return sound and _all_within(block.log_arcs, narrow(-_FAR), narrow(_FAR))
