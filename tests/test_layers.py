"""Imports run one way: at the top of a file, inside functions, under TYPE_CHECKING, and by string."""

import ast
import graphlib
import re
import tomllib

import pytest

from tests.sources import ROOT, SOURCES, imported_by

# Each may import only those before it.
EVAL_ORDER = ["stats", "results", "run", "attack", "report", "cli"]


def named_in_strings(tree):
    """Our modules that strings name, as "package.module" or "package.module:name"."""
    texts = [
        node.value
        for node in ast.walk(tree)
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    ]
    matches = [re.fullmatch(r"(olcl_gym(?:\.\w+)+)(?::[\w.]*)?", text) for text in texts]
    return {match[1] for match in matches if match}


# The root package is in no layer: it registers the envs and offers the public names, all by string.
IMPORTS = {
    name: (imported_by(name, ast.walk(tree)) | named_in_strings(tree)) - {name, "olcl_gym"}
    for name, tree in SOURCES.items()
    if name != "olcl_gym"
}


def part(module, depth):
    return [*module.split("."), ""][depth]


def test_every_import_string_names_a_module():
    named = set().union(*map(named_in_strings, SOURCES.values()))
    assert "olcl_gym.envs.single" in named
    assert named - SOURCES.keys() == set()


def test_packages_import_only_the_layers_below_them():
    (contract,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    depth = {
        name.strip(): index for index, layer in enumerate(contract["layers"]) for name in layer.split("|")
    }
    wrong = [
        f"{module} -> {other}"
        for module, others in IMPORTS.items()
        for other in others
        if part(module, 1) != part(other, 1) and depth[part(other, 1)] <= depth[part(module, 1)]
    ]
    assert wrong == []


def test_the_parts_of_eval_import_only_those_before_them():
    rank = {
        module: EVAL_ORDER.index(part(module, 2))
        for module in IMPORTS
        if part(module, 1) == "eval" and part(module, 2) in EVAL_ORDER
    }
    wrong = []
    for module in rank:
        reached = list(IMPORTS[module])
        for other in reached:
            if other not in rank:  # such as eval/videos.py, whose own imports then count
                reached += IMPORTS.get(other, set()) - set(reached)
            elif rank[other] > rank[module]:
                wrong.append(f"{module} -> {other}")
    assert wrong == []


def test_no_files_form_a_cycle():
    try:
        graphlib.TopologicalSorter(IMPORTS).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" -> ".join(reversed(error.args[1])))
