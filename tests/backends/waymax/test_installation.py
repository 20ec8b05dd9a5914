"""The errors without Waymo's Waymax, and the doctor. None of this needs Waymax."""

import configparser
import json
import os
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest
from typer.testing import CliRunner

import olcl_gym
from olcl_gym.errors import OlclError
from olcl_gym.eval.cli import app
from olcl_gym.eval.cli import checks as doctor
from olcl_gym.waymax_state import installation

LINK = "https://github.com/waymo-research/waymax#installation"
# Importing it leaves a file behind.
TELLTALE = "import pathlib; pathlib.Path(__file__).with_name('imported').touch()"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder at the front of the import path, in a process that has yet to look for Waymax."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delitem(sys.modules, "waymax", raising=False)
    installation.load_waymax.cache_clear()
    return tmp_path


@pytest.fixture
def no_waymax(site, monkeypatch):
    monkeypatch.setitem(sys.modules, "waymax", None)


@pytest.fixture
def stranger(site):
    (site / "waymax").mkdir()
    (site / "waymax" / "__init__.py").write_text(TELLTALE)
    (site / "waymax-9.9.dist-info").mkdir()
    (site / "waymax-9.9.dist-info" / "METADATA").write_text(
        "Metadata-Version: 2.1\nName: waymax\nVersion: 9.9\n"
    )
    return site


def olcl(*arguments):
    return CliRunner().invoke(app, arguments)


@pytest.mark.usefixtures("no_waymax")
@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
def test_without_waymax_the_error_links_to_waymo_and_warns_of_pypi(make):
    with pytest.raises(OlclError, match=r"not installed.*PyPI package of that name is not Waymo's") as raised:
        make("olcl/Waymax-v0")
    assert LINK in str(raised.value)


@pytest.mark.usefixtures("no_waymax")
@pytest.mark.parametrize("options", [{"backend": "waymax"}, {"metrics": ["waymax"]}])
def test_without_waymax_an_evaluation_stops_before_it_writes(tmp_path, options):
    with pytest.raises(OlclError, match="Waymax is not installed"):
        olcl_gym.evaluate("brake", limit=1, out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_a_strangers_package_is_named_and_not_imported(stranger):
    with pytest.raises(OlclError, match=r"waymax 9\.9 is not Waymo's.*pip uninstall waymax"):
        gym.make("olcl/Waymax-v0")
    result = olcl("doctor", "waymax")
    assert result.exit_code == 1 and "pip uninstall waymax" in result.stdout and LINK in result.stdout
    assert not list(stranger.rglob("imported"))


def test_a_script_called_waymax_is_named_and_not_imported(site):
    (site / "waymax.py").write_text(TELLTALE)
    with pytest.raises(OlclError, match=r"waymax\.py, which is not Waymo's"):
        gym.make("olcl/Waymax-v0")
    assert not (site / "imported").exists()


def test_a_broken_waymax_gives_the_cause(site):
    (site / "waymax" / "env").mkdir(parents=True)
    (site / "waymax" / "env" / "planning_agent_environment.py").touch()
    (site / "waymax" / "__init__.py").write_text("raise AttributeError('jax has no tree_map')")
    (site / "jax.py").write_text("from unittest.mock import MagicMock; config = MagicMock()")
    (finding,) = doctor.diagnose(["waymax"])
    assert not finding.ok and "importing it failed (AttributeError: jax has no tree_map)" in finding.detail


@pytest.mark.usefixtures("no_waymax")
def test_doctor_fails_only_for_what_is_asked_for(monkeypatch):
    monkeypatch.setattr(doctor, "PARTS", ("builtin", "waymax", "bench2drive"))
    result = olcl("doctor", "--json")
    findings = json.loads(result.stdout)
    assert result.exit_code == 0
    assert [(found["part"], found["ok"]) for found in findings[:2]] == [("builtin", True), ("waymax", False)]
    assert findings[2]["part"] == "bench2drive"
    assert olcl("doctor", "waymax").exit_code == 1


@pytest.mark.parametrize(
    ("source", "ok", "detail"),
    [
        ("", True, "imported"),
        (None, False, "Not installed: some_extra. In your clone of olcl-gym, run `pip install '.[ray]'`."),
        ("raise OSError('libfoo.so is missing')", False, "OSError: libfoo.so is missing"),
        ("import os; os._exit(3)", False, "crashed with status 3"),
    ],
)
def test_doctor_tells_missing_extras_from_broken_ones(site, monkeypatch, source, ok, detail):
    monkeypatch.setitem(doctor.EXTRAS, "ray", ("some_extra",))
    if source is not None:
        (site / "some_extra.py").write_text(source)
    (finding,) = doctor.diagnose(["ray"])
    assert finding.ok == ok and detail in finding.detail


def test_doctor_knows_every_extra_and_refuses_others():
    setup = configparser.ConfigParser()
    setup.read(Path(__file__).parents[3] / "setup.cfg")
    assert set(doctor.EXTRAS) == set(setup["options.extras_require"]) - {"dev"}
    assert "Unknown backend or extra 'waymo'" in str(olcl("doctor", "waymo").exception)


def test_jax_is_imported_only_on_use():
    code = (
        "import sys, olcl_gym.backends.waymax, olcl_gym.metrics, olcl_gym.agents.waymax_actor;"
        "from olcl_gym.agents.waymax import adapt;"
        "assert adapt(len) is None and not {'jax', 'waymax', 'tensorflow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_jax_leaves_gpu_memory_free_and_caches_on_disk_unless_told_otherwise(tmp_path):
    pytest.importorskip("jax")
    code = (
        "from olcl_gym.waymax_state.installation import *; configure_jax(); import jax;"
        "print(os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'], jax.config.jax_compilation_cache_dir)"
    )
    chosen = {"XLA_PYTHON_CLIENT_PREALLOCATE": "true", "JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    plain = {name: value for name, value in os.environ.items() if name not in chosen}
    default, told = (
        subprocess.check_output([sys.executable, "-c", code], env=env, text=True).strip()
        for env in (plain, plain | chosen)
    )
    assert default.startswith("false") and default.endswith(os.path.join("olcl-gym", "jax"))
    assert told == f"true {tmp_path}"
