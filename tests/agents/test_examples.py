import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
# The arguments that keep each short, and something that it prints only when it has worked.
RUNS = {
    "env_loop.py": ([], "progress 1.00"),
    "train_sb3.py": (["4096"], "log_replay"),
    "custom_policy.py": ([], "pursuit"),
    "custom_metric.py": ([], "tailgating"),
    "custom_traffic.py": ([], "hesitant"),
}


@pytest.mark.usefixtures("own_metrics")
@pytest.mark.parametrize("name", sorted(file.name for file in EXAMPLES.glob("*.py")))
def test_the_example_runs(name, tmp_path, monkeypatch, capsys):
    arguments, expected = RUNS[name]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    variables = runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    assert expected in capsys.readouterr().out
    assert "results" not in variables or variables["results"].ok
