import shutil
import sys

from olcl_gym.eval.cli.bench2drive_checks import checks
from tests.backends.bench2drive import town


def findings(*policies):
    return {name: (ok, detail) for name, ok, detail in checks(policies)}


def test_with_nothing_installed_each_variable_is_named(monkeypatch):
    variables = ("BENCH2DRIVE_ROOT", "CARLA_ROOT", "BENCH2DRIVE_PYTHON")
    for variable in variables:
        monkeypatch.delenv(variable, raising=False)
    for variable, (ok, detail) in zip(variables, findings().values(), strict=True):
        assert not ok and variable in detail


def test_each_fault_of_an_installation_is_told_apart(doubles, tmp_path, monkeypatch):
    town.install_carla(tmp_path, {"Town01": ""})
    (tmp_path / "PythonAPI/carla/dist").mkdir()
    (tmp_path / "PythonAPI/carla/dist/carla-0.9.13-py3.7-linux-x86_64.egg").touch()
    monkeypatch.setenv("CARLA_ROOT", str(tmp_path))
    monkeypatch.setenv("BENCH2DRIVE_PYTHON", sys.executable)
    agent = f"leaderboard:{town.DOUBLES / 'route_agent.py'}"
    found = findings(agent, "uniad:missing.pth")
    faults = {name: detail for name, (ok, detail) in found.items() if not ok}
    assert "0.9.13" in faults["CARLA server"] and "Town99 missing" in faults["Maps"]
    assert "use 3.8" in faults["Python version"]
    assert "not with the wheel" in faults["CARLA's agents package"]
    assert "no checkpoint" in faults["Agent uniad:missing.pth"]
    assert found["Evaluator's imports"][0] and found["Ports"][0]
    assert found[f"Agent {agent}"] == (True, "loads, and has 6 sensors")


def test_carlas_own_leaderboard_is_not_taken_for_the_fork(doubles, tmp_path, monkeypatch):
    shutil.copytree(doubles["BENCH2DRIVE_ROOT"], tmp_path / "plain")
    (tmp_path / "plain/leaderboard/leaderboard/leaderboard_evaluator.py").write_text("import carla\n")
    monkeypatch.setenv("BENCH2DRIVE_ROOT", str(tmp_path / "plain"))
    assert "CARLA's own Leaderboard" in findings()["Bench2Drive's fork of the Leaderboard"][1]
