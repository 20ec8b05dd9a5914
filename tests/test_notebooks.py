from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"

# What each notebook's text says about its results.
CLAIMS = {
    "1-one-scene": """
blind, sighted = table.loc["ego_status"], table.loc["idm"]
assert blind.loc["closed loop", "ade"] > 3 * blind.loc["open loop", "ade"]
assert (blind.loc["closed loop", "red_light"], sighted.loc["closed loop", "red_light"]) == (1, 0)
""",
    "2-metrics": """
assert [name for name in results if results[name]["at_fault_collision"]] == ["hit the car"]
assert [name for name in results if results[name]["offroad"]] == ["leave the road"]
assert results["surge"]["ade"] < 1.5 and not results["surge"]["comfortable"]
assert 5 * results["hit the car"]["ade"] < results["stop"]["ade"]
""",
    "3-correlations": """
assert not (stats.policy_correlations(episodes, predictors=predictors)["q"] < 0.05).any()
assert stats.policy_correlations(episodes, predictors=["ade"], outcomes=["failure"])["n"].tolist() == [4]
confirmed = stats.rank_reversals(episodes, comparisons).query("confirmed and metric_a == 'ade'")
assert ("constant_velocity", "brake") in set(zip(confirmed["leader_a"], confirmed["leader_b"]))
""",
    "4-pipeline": """
assert results.ok and len(results.episodes) == 4 * 3 * 25
failure = summary.query("mode == 'reactive' and metric == 'failure'").set_index("policy")["mean"]
assert failure["log_replay"] == 0 and failure["coast"] > failure["idm"]
assert stats.closed_loop_failures(results.episodes)["looked_good"].iloc[0]
assert "<code>coast</code>" in (results.folder / "report.html").read_text(encoding="utf-8")
""",
    "5-attack": """
assert len(attacks.finds) > 2 and failures["idm"] == 1
assert step == again.episodes.query("policy == 'idm'")["first_at_fault_step"].iloc[0]
""",
}


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_the_notebook_runs_and_its_text_is_true(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS[path.stem] + "print('all true')"))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    assert [output.text for output in notebook.cells[-1].outputs] == ["all true\n"]
