"""The study, at its tiny size on built-in scenes."""

import argparse
import os
from functools import partial
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy import stats

pytest.importorskip("stable_baselines3")
pytest.importorskip("matplotlib")

from olcl_gym.errors import OlclError
from study import __main__ as command
from study.jobs import durations, run_jobs
from study.models import TRAININGS
from study.predictors import CANDIDATES, with_combinations
from study.results import markdown
from study.roster import FAMILIES, FAMILY_OF, LEARNED, Model, members
from study.rules import retimed


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    command.main(["--tiny", "--workers", "1", "--out", str(folder)])
    return folder


def table(out, name):
    return pd.read_csv(out / "tables" / f"{name}.csv", index_col=0)


def means(out, run, mode, families=FAMILIES):
    rows = with_combinations(pd.read_parquet(out / "runs" / run / "episodes.parquet"))
    rows = rows[(rows["mode"] == mode) & rows["policy"].isin(members(families))]
    return rows.groupby("policy").mean(numeric_only=True)


def test_the_roster_is_large_enough_and_every_model_is_trained():
    assert len(FAMILY_OF) == sum(map(len, FAMILIES.values())) >= 40
    learned = members(LEARNED).values()
    assert len(set(learned)) >= 25 and {model.training for model in learned} == set(TRAININGS)


def test_every_episode_ran_and_the_figure_is_an_svg(out):
    assert table(out, "runs")["Failed to run"].sum() == 0
    assert ElementTree.parse(out / "figure.svg").getroot().tag.endswith("svg")
    assert "Trained on `builtin:train:" in (out / "results.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(("who", "families"), [("all", FAMILIES), ("learned", LEARNED)])
def test_agreement_is_scipys_on_the_policies_means(out, who, families):
    planned, driven = (means(out, "judging", mode, families) for mode in ("open_loop", "reactive"))
    found = table(out, "agreement")
    for name, sign in ("ade", -1), ("epdms_two_stage", 1):
        for method, scipys in ("Pearson", stats.pearsonr), ("Spearman", stats.spearmanr):
            expected = sign * scipys(planned[name], driven["nuplan_cls"]).statistic
            r, low, high = found.loc[name].filter(like=f"{method}, {who}")
            assert r == pytest.approx(expected, abs=1e-3)
            assert low < r < high if who == "all" else np.isnan([low, high]).all()  # only two are learned


def test_the_predictor_is_chosen_and_tested_on_different_families_and_scenes(out):
    def agreements(run, families):
        planned, driven = (means(out, run, mode, families) for mode in ("open_loop", "reactive"))
        planned[["ade", "fde", "l2_3s", "miss_rate", "lateral_error", "failure"]] *= -1
        return planned[list(CANDIDATES)].corrwith(driven["nuplan_cls"])

    choosing = agreements("choosing", ["blind", "idm", "cloned_plans"])
    tested = agreements("judging", ["route", "pdm", "cloned_controls"])
    found, splits = table(out, "test"), table(out, "splits")
    assert found["Choosing"].iloc[0] == pytest.approx(choosing.max(), abs=1e-3)
    assert found["Test"].iloc[0] == pytest.approx(tested[found.index[0]], abs=1e-3)
    assert len(splits) == 20 and splits.loc["blind idm cloned_plans", "the choice"] == found["Test"].iloc[0]
    # Six of the tested policies return plans, and three return commands.
    assert found.loc["pdms"].filter(like="Calls").tolist() == [9, 9 * 40, (6 * 9 + 3 * 9 * 40) / 9]


def test_each_closed_loop_is_set_against_the_same_open_loop(out):
    rows = pd.read_parquet(out / "runs" / "replanning" / "episodes.parquet")
    driven = rows[rows["replan_every"] == 4].groupby("policy")["nuplan_cls"].mean().drop("log_replay")
    expected = means(out, "judging", "open_loop")["pdms"].corr(driven)
    assert table(out, "replanning").loc["4 s", "pdms"] == pytest.approx(expected, abs=1e-3)
    assert (
        table(out, "traffic").loc["faithful", "pdms"] == table(out, "agreement").loc["pdms", "Pearson, all"]
    )


def test_attacked_scenes_are_set_against_their_originals_without_the_attacked_policies(out):
    rows = pd.read_parquet(out / "runs" / "attacked" / "episodes.parquet")
    rows = rows[~rows["policy"].isin(["idm", "pdm", "log_replay"])]
    scores = (
        rows.groupby(["mode", "policy", "parent"])[["pdms", "nuplan_cls"]].mean().groupby(level=[0, 1]).mean()
    )
    expected = scores.loc["open_loop", "pdms"].corr(scores.loc["nonreactive", "nuplan_cls"])
    found = table(out, "attacked")
    assert found.loc["attacked", "pdms"] == pytest.approx(expected, abs=1e-3)
    assert found["Scenes"].tolist() == [rows["parent"].nunique()] * 2 and found["Policies"].tolist() == [
        18,
        18,
    ]


def test_it_goes_on_where_it_stopped_and_refuses_other_scenes(out, capsys):
    before, trained = table(out, "replanning"), (out / "models" / "bc_plan" / "model.pt").stat().st_mtime_ns
    (out / "jobs" / "driving" / "replanning.json").unlink()
    command.main(["--tiny", "--workers", "1", "--out", str(out)])
    assert capsys.readouterr().out.count("took") == 1
    assert (out / "models" / "bc_plan" / "model.pt").stat().st_mtime_ns == trained
    pd.testing.assert_frame_equal(table(out, "replanning"), before)

    with pytest.raises(SystemExit, match="2"):
        command.main(["--scenes", "builtin:train:7", "builtin:test:7", "--out", str(out)])
    assert "Choose another --out" in capsys.readouterr().err


def test_without_data_it_says_that_it_uses_built_in_scenes(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(command, "TRAINING_SET", tmp_path / "missing.olcl")
    study = command.chosen_study(argparse.Namespace(out=tmp_path, tiny=False, scenes=None))
    assert (study.training, study.judging) == command.BUILT_IN and "built-in" in capsys.readouterr().out


def test_workers_record_their_jobs_and_a_death_stops_the_stage(tmp_path):
    run_jobs(tmp_path, "stage", {name: partial(os.mkdir, tmp_path / name) for name in "abc"}, workers=2)
    assert durations(tmp_path)["job"].tolist() == list("abc") and (tmp_path / "c").is_dir()
    with pytest.raises(OlclError, match="The job d died"):
        run_jobs(tmp_path, "stage", {"a": partial(os._exit, 1), "d": partial(os._exit, 1)}, workers=2)


def test_checkpoints_are_counted_by_their_steps(tmp_path):
    (folder := tmp_path / "ppo_0" / "checkpoints").mkdir(parents=True)
    for steps in range(50, 500, 50):
        (folder / f"{steps}.zip").touch()
    assert Model("ppo_0", 3).path(tmp_path).name == "150.zip"


@pytest.mark.parametrize("acceleration", [-2.0, 0.0, 1.0])
def test_a_biased_plan_keeps_its_path_and_never_reverses(acceleration):
    times = np.arange(1, 81) / 10
    plan = np.column_stack([4 * times, 3 * times, np.full(80, np.arctan2(3, 4))])
    moving = np.minimum(times, 2.5) if acceleration < 0 else times
    distances = 5 * moving + acceleration * moving**2 / 2
    np.testing.assert_allclose(retimed(plan, acceleration)[:, :2], np.outer(distances, [0.8, 0.6]), atol=1e-9)


def test_a_missing_figure_or_interval_is_left_empty():
    frame = pd.DataFrame({"r": [-0.5, 0.25, None], "r low": [-0.9, None, None], "r high": [0.1, None, None]})
    assert markdown(frame).splitlines()[2:] == ["| 0 | −0.50 (−0.90 to 0.10) |", "| 1 | 0.25 |", "| 2 |  |"]
