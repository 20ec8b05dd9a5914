"""The kernel cache, tried on a small package of kernels in processes of their own."""

import ast
import importlib
import json
import os
import subprocess
import sys
import time
from collections import Counter

import pytest
from numba.core.dispatcher import Dispatcher

from olcl_gym.kernels import cache
from tests.sources import SOURCES, imported_by

JIT = "from olcl_gym.kernels.jit import inline, kernel\n"
# Each module has a kernel `value` that reaches toy/callee.py or toy/constant.py by another form of import.
FORMS = {
    "by_name": ("from toy.callee import number", "number()"),
    "renamed": ("from toy.callee import number as other", "other()"),
    "star": ("from toy.callee import *", "number()"),
    "bracketed": ("from toy import (\n    unrelated,\n    callee,\n)", "callee.number()"),
    "as_module": ("from toy import callee", "callee.number()"),
    "dotted": ("import toy.callee", "toy.callee.number()"),
    "dotted_renamed": ("import toy.callee as other", "other.number()"),
    "reexported": ("from toy.inner import number", "number()"),
    "indirect": ("from toy.by_name import value as other", "other()"),
    "of_constant": ("from toy.constant import NUMBER", "NUMBER"),
    "of_derived_constant": ("from toy.derived import TABLE", "TABLE[0]"),
}
RUN = """
import importlib, json, sys
kernels = {name: importlib.import_module(f"toy.{name}").value for name in sys.argv[1:]}
print(json.dumps({name: [kernel(), bool(kernel.stats.cache_hits)] for name, kernel in kernels.items()}))
"""


def kernel_source(imports, expression):
    return f"{JIT}{imports}\n@kernel\ndef value():\n    return {expression}\n"


class Toy:
    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "cache"
        (folder / "toy" / "inner").mkdir(parents=True)
        self.write(
            __init__="",
            unrelated=kernel_source("", "0"),
            derived="import numpy\nfrom toy.constant import NUMBER\nTABLE = numpy.array([NUMBER])",
            **{"inner/__init__": "from toy.callee import number"},
            **{name: kernel_source(*form) for name, form in FORMS.items()},
        )
        self.set_number(1)

    def write(self, **modules):
        for name, source in modules.items():
            (self.folder / "toy" / f"{name}.py").write_text(source)

    def set_number(self, number):
        self.write(callee=f"{JIT}@inline\ndef number():\n    return {number}", constant=f"NUMBER = {number}")

    def run(self, *names):
        """By module, its kernel's result and whether it came from the cache."""
        variables = os.environ | {"NUMBA_CACHE_DIR": str(self.cache)}
        command = [sys.executable, "-B", "-W", "error", "-c", RUN, *names]
        return json.loads(subprocess.check_output(command, cwd=self.folder, env=variables))

    def file_of(self, name):
        (file,) = self.cache.rglob(f"toy.{name}.value-*")
        return file


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path)


def test_an_edit_in_another_file_reaches_just_the_kernels_that_import_it(toy):
    assert toy.run("unrelated", *FORMS) == {"unrelated": [0, False]} | {name: [1, False] for name in FORMS}
    toy.set_number(2)
    assert toy.run("unrelated", *FORMS) == {"unrelated": [0, True]} | {name: [2, False] for name in FORMS}


def test_damaged_files_are_compiled_again_and_replaced(toy):
    damages = {
        "by_name": lambda content: b"",
        "renamed": lambda content: content[:3],
        "star": lambda content: content[: len(content) // 2],
        "dotted": lambda content: content[:-200] + bytes([content[-200] ^ 1]) + content[-199:],
        "as_module": lambda content: bytes(len(content)),
    }
    toy.run(*damages)
    for name, damage in damages.items():
        toy.file_of(name).write_bytes(damage(toy.file_of(name).read_bytes()))
    assert toy.run(*damages) == {name: [1, False] for name in damages}
    assert toy.run(*damages) == {name: [1, True] for name in damages}


def test_kernels_run_without_a_writable_cache_folder(toy):
    toy.cache.write_text("Not even root can make a folder inside a file.")
    assert toy.run("by_name") == {"by_name": [1, False]}


def test_only_kernels_that_are_long_unused_are_removed(toy):
    ages = {"unrelated": 45, "of_constant": 45, "star": 20}  # days
    toy.run(*ages)
    folders = {name: toy.file_of(name).parent for name in ages}
    for name, days in ages.items():
        os.utime(folders[name], (time.time() - days * 86_400,) * 2)
    neighbour = toy.cache / "another program"
    neighbour.mkdir()
    os.utime(neighbour, (0, 0))
    toy.run("unrelated", "by_name")  # this uses one of the old two, and saves a new kernel
    assert [name for name, folder in folders.items() if folder.exists()] == ["unrelated", "star"]
    assert neighbour.exists()


def test_compiled_and_cached_kernels_give_the_bits_of_plain_python(toy):
    source = """
@inline
def term(x):
    return (x * 0.1 + 1e8) * x / 3.0 - 1e8 * x / 3.0

@kernel
def value():
    total = 0.0
    for step in range(1000):
        total += term(step * 0.37)
    return total
"""
    plain = {"inline": lambda function: function, "kernel": lambda function: function}
    exec(source, plain)
    toy.write(rounding=JIT + source)
    assert toy.run("rounding") == {"rounding": [plain["value"](), False]}
    assert toy.run("rounding") == {"rounding": [plain["value"](), True]}


def kernel_modules():
    return [
        name for name, tree in SOURCES.items() if "olcl_gym.kernels.jit" in imported_by(name, ast.walk(tree))
    ]


def run_on_import(node):
    """The statements that run when a module is imported."""
    yield node
    is_for_types = isinstance(node, ast.If) and "TYPE_CHECKING" in ast.unparse(node.test)
    if not is_for_types and not isinstance(node, ast.FunctionDef):
        for child in ast.iter_child_nodes(node):
            yield from run_on_import(child)


def test_the_key_sees_every_import_behind_our_kernels():
    modules = kernel_modules()
    assert "olcl_gym.kernels.geometry" in modules
    missed = {}
    for name in modules:
        importlib.import_module(name)
        imported = imported_by(name, run_on_import(SOURCES[name]))
        modules += imported - set(modules)
        if unseen := imported - cache._imports(name):
            missed[name] = unseen
    assert missed == {}


def test_each_of_our_kernels_has_a_cache_file_of_its_own():
    """A file is named after its function, so a kernel that a factory makes would share one with its twins."""
    decorated = Counter(
        (name, node.name)
        for name in kernel_modules()
        for node in ast.walk(SOURCES[name])
        if isinstance(node, ast.FunctionDef)
        and {"kernel", "inline"} & set(map(ast.unparse, node.decorator_list))
    )
    assert max(decorated.values()) == 1
    for module, name in decorated:
        assert isinstance(getattr(importlib.import_module(module), name, None), Dispatcher), (module, name)
