"""The attack folder, its workers, and the command."""

import json

import pandas as pd
import pytest
from typer.testing import CliRunner

import olcl_gym
from olcl_gym.errors import OlclError, SettingsError
from olcl_gym.eval import attacking
from olcl_gym.eval.cli import app
from olcl_gym.scenarios import pack_scenarios
from tests.eval.attack.samples import HOSTILE, SCENES, attack
from tests.eval.run.samples import files_in, saved_parts, words

FRAGILE = "tests.eval.attack.samples:Fragile"
QUICK = {"budget": 16, "limit": 4}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    pack_scenarios(SCENES, path := tmp_path_factory.mktemp("scenes") / "scenes.olcl")
    return path


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr(attacking, "SCENES_TOGETHER", 2)


def outputs(folder):
    return {name: (folder / name).read_bytes() for name in ("attacks.csv", "scenes.olcl")}


def test_the_seed_alone_decides_the_outputs(store, tmp_path):
    for name, settings in {"one": {}, "two": {"workers": 2}, "other": {"seed": 1}}.items():
        attack(FRAGILE, store, tmp_path / name, **QUICK, **settings)
    assert outputs(tmp_path / "one") == outputs(tmp_path / "two")
    one, other = (olcl_gym.load_attack(tmp_path / name).finds for name in ("one", "other"))
    assert set(one["moved"]).isdisjoint(other["moved"]) and set(one["variant_id"]).isdisjoint(
        other["variant_id"]
    )


def test_a_failed_search_is_counted_and_resuming_retries_only_that(store, tmp_path, monkeypatch):
    attack(FRAGILE, store, tmp_path / "whole", **QUICK)
    monkeypatch.setenv("RAISE_IN", "walker")
    failed = attack(FRAGILE, store, out := tmp_path / "resumed", **QUICK)
    assert failed.table["status"].tolist() == ["ok", "ok", "policy_error", "ok"]
    assert not failed.ok and "lost its way" in str(failed) and len(failed.attacked) == 3
    monkeypatch.delenv("RAISE_IN")
    before = saved_parts(out)
    assert attack(FRAGILE, store, out, resume=True, **QUICK).ok
    assert [saved_parts(out)[name] == time for name, time in sorted(before.items())] == [True, False]
    assert outputs(out) == outputs(tmp_path / "whole")


def test_a_policy_that_kills_its_worker_fails_one_scene(store, tmp_path, monkeypatch):
    monkeypatch.setenv("DIE_IN", "beside")
    attacks = attack(FRAGILE, store, tmp_path, budget=16, limit=2, workers=2)
    assert attacks.table["status"].tolist() == ["ok", "crashed"] and len(attacks.finds) == 1


def test_an_attack_is_replaced_only_on_request_and_leaves_no_stale_scenes(store, tmp_path):
    attack("constant_velocity", store, tmp_path, budget=16, limit=1, report=True)
    (tmp_path / "notes.txt").write_text("mine")
    before = files_in(tmp_path)
    with pytest.raises(SettingsError, match="already holds a run"):
        attack("constant_velocity", store, tmp_path, budget=16, limit=1)
    with pytest.raises(SettingsError, match="goal was crash, and is now gap"):
        attack("constant_velocity", store, tmp_path, budget=16, limit=1, goal="gap", resume=True)
    with pytest.raises(SettingsError, match="is no run folder"):
        olcl_gym.evaluate("brake", store, out=tmp_path, overwrite=True)
    assert files_in(tmp_path) == before
    attack("constant_velocity", store, tmp_path, ids=["empty"], overwrite=True)
    assert set(before) - set(files_in(tmp_path)) == {"scenes.olcl", "report.html"}


def test_an_unfinished_or_newer_folder_is_explained(store, tmp_path):
    with pytest.raises(SettingsError, match="is no attack folder"):
        olcl_gym.load_attack(tmp_path)
    attacks = attack("constant_velocity", store, tmp_path, ids=["blocked"], report=True)
    assert "completed no scene safely" in words(tmp_path / "report.html") and "%" not in str(attacks)
    with pytest.raises(SettingsError, match="has no variant 'nothing'"):
        attacks.drives("nothing")
    for change, message in ({"complete": False}, "--resume"), ({"format_version": 2}, "format version 2"):
        (tmp_path / "attack.json").write_text(json.dumps(attacks.info | change))
        with pytest.raises(SettingsError, match=message):
            olcl_gym.load_attack(tmp_path)


def test_the_command_writes_the_table_the_scenes_and_the_report(store, tmp_path):
    arguments = "attack --policy blind=constant_velocity --budget 32 --limit 4 --workers 1".split()
    done = CliRunner().invoke(app, [*arguments, "--scenarios", str(store), "--out", str(tmp_path)])
    assert done.exit_code == 0 and "blind crashes in a variant of 4 of the 4 scenes" in done.output
    table = pd.read_csv(tmp_path / "attacks.csv")
    assert table.columns[:4].tolist() == ["scenario_id", "found", "variant_id", "witness"]
    assert table["scenario_id"][3] == f"'{HOSTILE}"  # so that no spreadsheet runs it
    assert len(olcl_gym.open_scenarios(tmp_path / "scenes.olcl")) == 4
    assert "A pedestrian steps into the ego's way" in words(tmp_path / "report.html")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--policy idm --goal win", "Choose from: crash, gap"),
        ("--policy idm --mode open_loop", "Choose from: nonreactive, reactive"),
        ("--policy idm --method luck", "Choose from: evolution, random"),
        ("--policy nobody", "Unknown policy"),
        ("--policy idm --scenarios nowhere", "nowhere"),
    ],
)
def test_a_mistake_is_explained_before_anything_is_written(tmp_path, arguments, message):
    error = CliRunner().invoke(app, ["attack", *arguments.split(), "--out", str(tmp_path / "run")]).exception
    assert isinstance(error, OlclError) and message in str(error) and not (tmp_path / "run").exists()


def test_an_attack_takes_one_policy(tmp_path):
    with pytest.raises(SettingsError, match="one policy"):
        attack(["idm", "pdm"], SCENES, tmp_path)
