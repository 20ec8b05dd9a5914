"""Examples with left and right swapped, which double a small data set."""

from typing import Any

from torch import Tensor

# The columns that change their sign, in each array of the view that the planner reads.
_ODD_COLUMNS = {
    "ego": [2, 3, 4],
    "ego_history": [1, 3, 5],
    "objects": [1, 3, 5],
    "statics": [1, 3],
    "lanes": [1],
    "stops": [1, 3],
    "route": [1, 3],
}


def mirror_example(example: dict[str, Any]) -> dict[str, Any]:
    """The mirror image of a batch from `demonstrations`."""
    view = dict(example["observation"])
    for name in _ODD_COLUMNS.keys() & view.keys():
        view[name] = _negate(view[name], _ODD_COLUMNS[name])
    view["lanes"], view["command"] = view["lanes"][:, :, [0, 2, 1]], view["command"][:, [2, 1, 0, 3]]
    poses = {name: mirror_poses(example[name]) for name in ("action", "others")}
    return example | poses | {"observation": view}


def mirror_poses(poses: Tensor) -> Tensor:
    """The same for poses, whose last dimension starts with x, y and heading."""
    return _negate(poses, [1, 2])


def _negate(values: Tensor, columns: list[int]) -> Tensor:
    signs = values.new_ones(values.shape[1:])
    signs[..., columns] = -1
    return values * signs
