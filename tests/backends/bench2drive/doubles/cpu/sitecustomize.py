"""Lets the Zoo's AD-MLP agent, which asks for CUDA and imports torchvision unused, run on a CPU."""

import sys
from types import SimpleNamespace

import torch

_load, _to = torch.load, torch.Tensor.to
torch.load = lambda file, **_: _load(file, map_location="cpu")
torch.Tensor.to = lambda tensor, *where, **how: _to(
    tensor, *("cpu" if w == "cuda" else w for w in where), **how
)
torch.nn.Module.cuda = lambda module: module
sys.modules["torchvision"] = SimpleNamespace(transforms=None)
