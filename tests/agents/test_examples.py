import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
PUBLISHED = {"pufferdrive", "diffusion_planner_adapter"}  # see tests/view/test_published.py


def means(results, metric, mode="reactive"):
    assert results.ok
    rows = results.episodes[results.episodes["mode"] == mode]
    return rows.groupby("policy")[metric].mean()


def check_env_loop(variables, printed):
    assert [float(each) for each in re.findall(r"progress (.*)", printed)] == pytest.approx([1] * 3, abs=0.02)


def check_train_sb3(variables, printed):
    assert variables["model"].num_timesteps == 4096 and Path("runs/example/model.zip").is_file()
    assert set(means(variables["results"], "progress").dropna().index) == {"ppo", "idm", "log_replay"}


def check_custom_policy(variables, printed):
    assert means(variables["results"], "progress")["pursuit"] > 0.6
    assert means(variables["results"], "offroad")["pursuit"] < 0.2


def check_custom_metric(variables, printed):
    assert float(re.search(r"tailgating: (.*)", printed)[1]) < 0  # it coasts into a leader that brakes
    tailgating = means(variables["results"], "tailgating")
    assert tailgating["constant_velocity"] > tailgating["idm"]


def check_custom_traffic(variables, printed):
    faithful, hesitant = np.array(re.findall(r"progress (.*), traffic_ade (.*)", printed), float)
    assert variables["results"].ok
    assert hesitant[0] < faithful[0] and hesitant[1] > faithful[1] + 1


def check_own_planner(variables, printed):
    assert Path(re.search(r"The report is (.*)", printed)[1]).is_file()
    assert means(variables["results"], "ade", "open_loop")["mine"] < 1


@pytest.mark.usefixtures("own_metrics")
@pytest.mark.parametrize("name", sorted({file.stem for file in EXAMPLES.glob("*.py")} - PUBLISHED))
def test_the_example_does_what_it_says(name, tmp_path, monkeypatch, capsys):
    if name in ("train_sb3", "own_planner"):
        pytest.importorskip("stable_baselines3")
    monkeypatch.chdir(tmp_path)
    # The steps to train for, and the scenes.
    arguments = ["150", "builtin:train:4", "builtin:train:4"] if name == "own_planner" else ["4096"]
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    variables = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    globals()[f"check_{name}"](variables, capsys.readouterr().out)
