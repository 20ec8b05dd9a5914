import importlib.util
import re
import sys

import pytest

_IMPORTS_TORCH = re.compile(
    r"^(from|import) (torch|stable_baselines3|sb3_contrib|olcl_gym.agents.sb3)", re.MULTILINE
)


class _WithoutTorch(pytest.Module):
    def collect(self):
        pytest.skip("needs the `train` extra")


def pytest_pycollect_makemodule(module_path, parent):
    """Skip the files that import torch, on a Python for which the pinned version has no wheel."""
    if not importlib.util.find_spec("torch") and _IMPORTS_TORCH.search(
        module_path.read_text(encoding="utf-8")
    ):
        return _WithoutTorch.from_parent(parent, path=module_path)
    return None


@pytest.fixture(autouse=True)
def one_torch_thread():
    """Tests run side by side, and these networks are too small for more."""
    if (torch := sys.modules.get("torch")) is None:
        yield
        return
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
