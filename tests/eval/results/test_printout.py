import re

import numpy as np
import pandas as pd

from olcl_gym.conventions import NONREACTIVE, OPEN_LOOP, REACTIVE
from olcl_gym.eval.results.printout import printout
from tests.eval.stats.tables import rows, run


def printed(*parts):
    """The rows of the first table, as lists of cells, and the whole text."""
    text = printout(run(pd.concat(parts, ignore_index=True), scenarios=["s0", "s1"]))
    return [re.split(r"\s+", line) for line in text.split("\n\n")[1].splitlines()], text


def test_one_small_table_has_each_policys_scores_and_ranks_from_the_best_driver(monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    scores = {"log_replay": (0, 1), "mimic": (1, 0.25), "driver": (2, 0.75), "twin": (2, 0.5)}
    table, text = printed(
        *(rows(name, OPEN_LOOP, ade=[ade] * 2, pdms=1 - ade / 4) for name, (ade, _) in scores.items()),
        *(rows(name, NONREACTIVE, nuplan_cls=[0.1] * 2) for name in scores),
        *(rows(name, REACTIVE, nuplan_cls=[score] * 2) for name, (_, score) in scores.items()),
    )
    assert table == [
        "policy open_loop ade (m) rank open_loop pdms rank reactive nuplan_cls rank".split(),
        ["driver", "2.00", "2", "0.50", "2", "0.75", "1"],
        ["twin", "2.00", "2", "0.50", "2", "0.50", "2"],
        ["mimic", "1.00", "1", "0.75", "1", "0.25", "3"],
        ["log_replay", "0.00", "-", "1.00", "-", "1.00", "-"],
    ]
    assert len(text.splitlines()) < 18 and "nuplan_cls: This is nuPlan's closed-loop score" in text


def test_a_policy_gains_no_rank_by_failing_to_run_a_hard_scene():
    table, text = printed(
        rows("quitter", REACTIVE, nuplan_cls=[0.7, np.nan], status=["ok", "policy_error"]),
        rows("steady", REACTIVE, nuplan_cls=[0.8, 0.2]),
    )
    assert table[1:] == [["steady", "0.50", "1", "0"], ["quitter", "0.70", "2", "1"]]
    assert "Ranks leave out the scenes that any policy failed to run" in text
