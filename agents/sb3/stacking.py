"""Stack observations as SB3's `VecFrameStack` does, for a model that was trained under it."""

from typing import Any

import numpy as np
from gymnasium import spaces

from olcl_gym.conventions import Array
from olcl_gym.envs.factory import OBSERVATIONS


def single_frame_space(space: spaces.Space) -> spaces.Space | None:
    """The env's observation space of which this one is a stack of several, if there is one."""
    frames = (OBSERVATIONS[name]().space for name in ("vector", "dict", "bev"))
    return next((frame for frame in frames if _is_stack(space, frame)), None)


def push(stack: Any, frame: Any, space: Any, episode_start: Array) -> Any:
    """A batch of stacks in `space`, with `frame` as its latest. Frames from before an episode are zeros."""
    if isinstance(space, spaces.Dict):
        return {
            name: push(stack and stack[name], frame[name], part, episode_start)
            for name, part in space.items()
        }
    if stack is None:
        stack = np.zeros((len(frame), *space.shape), frame.dtype)
    axis = _stacked_axis(space.shape, frame.shape[1:])
    older = np.split(stack, [frame.shape[axis]], axis)[1].copy()
    older[episode_start] = 0
    return np.concatenate([older, frame], axis)


def latest_frame(stack: Any, frame_space: Any) -> Any:
    """The latest observation in each of a batch of stacks."""
    if isinstance(frame_space, spaces.Dict):
        return {name: latest_frame(stack[name], part) for name, part in frame_space.items()}
    axis = _stacked_axis(stack.shape[1:], frame_space.shape)
    return np.split(stack, [-frame_space.shape[axis]], axis)[1]


def _is_stack(space: Any, frame: Any) -> bool:
    if isinstance(frame, spaces.Dict):
        same_parts = isinstance(space, spaces.Dict) and space.keys() == frame.keys()
        return same_parts and all(_is_stack(space[name], part) for name, part in frame.items())
    if not isinstance(space, spaces.Box) or len(space.shape) != len(frame.shape):
        return False
    ratios = [size / single for size, single in zip(space.shape, frame.shape, strict=True) if size != single]
    return len(ratios) == 1 and ratios[0].is_integer()


def _stacked_axis(shape: tuple[int, ...], frame_shape: tuple[int, ...]) -> int:
    """The axis along which the frames are joined. It counts from the end, so it holds for a batch too."""
    return int(np.not_equal(shape, frame_shape).argmax()) - len(shape)
