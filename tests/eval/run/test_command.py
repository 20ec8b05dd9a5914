import sys

import pytest

import olcl_gym
from olcl_gym.eval.cli import main


@pytest.fixture
def olcl(monkeypatch, capsys, tmp_path):
    """Run `olcl eval` in an empty folder, and return its exit status and what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["olcl", "eval", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return command


def test_a_run_prints_its_summary_and_writes_its_folder(olcl, store, tmp_path):
    status, output = olcl("--scenarios", store, "--limit", 6, "--policy", "stop=brake", "--videos", 0)
    (folder,) = (tmp_path / "runs").iterdir()
    assert status == 0 and folder.name in output
    assert output.count("\nlog_replay") == output.count("\nstop") == 1
    assert all(score in output for score in ("open_loop ade (m)", "open_loop pdms", "reactive nuplan_cls"))
    expected = {"run.json", "episodes.csv", "episodes.parquet", "report.html", "tensorboard"}
    assert expected <= {path.name for path in folder.iterdir()}


def test_users_code_comes_from_files(olcl, store, tmp_path, own_metrics):
    (tmp_path / "lr=0.1").mkdir()
    (tmp_path / "lr=0.1/command_code.py").write_text(
        "from olcl_gym.metrics import Metric, declare\n"
        "declare(Metric('steps', 'mine', '', None, 'Steps.'))(lambda drive: {'steps': drive.last_step})\n"
        "def act(obs): return 0.0, 0.0\n"
        "def parked(view): return view.others\n"
    )
    code = "lr=0.1/command_code.py"
    status, _ = olcl(
        *("--scenarios", store, "--limit", 1, "--modes", "reactive", "--seeds", 2, "--seed", 7),
        *("--policy", f"{code}:act", "--traffic", f"{code}:parked", "--import", code),
        *("--metrics", "mine,traffic_ade", "--out", "run", "--no-report"),
    )
    table = olcl_gym.load_run("run").episodes
    assert status == 0 and table["seed"].tolist() == [7, 8, 7, 8] and table["steps"].eq(90).all()
    assert table["traffic_ade"].tolist() == pytest.approx([0.5 * 40.5] * 4)


def test_the_exit_status_tells_what_went_wrong(olcl, store, tmp_path):
    (tmp_path / "bad.pkl").write_text("version https://git-lfs.github.com/spec/v1\n")
    common = ["--limit", 2, "--no-report", "--out", "run"]
    status, output = olcl("--scenarios", "bad.pkl", "--scenarios", store, "--policy", "brake", *common)
    assert status == 1 and "bad.pkl" in output
    status, output = olcl("--scenarios", store, "--policy", "math:sqrt", *common)
    assert status == 2 and "--resume" in output and "--overwrite" in output
    status, output = olcl("--scenarios", store, "--policy", "math:sqrt", "--resume", *common)
    assert status == 2 and "holds another run: policies was" in output
    status, output = olcl("--scenarios", store, "--policy", "math:sqrt", "--overwrite", *common)
    assert status == 1 and "6 with status policy_error" in output
