"""The wheel is complete, and the Makefile and the commands work where users run them."""

import configparser
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.sources import FOLDERS, ROOT


def test_the_wheel_holds_every_source_file_and_no_other_package(tmp_path):
    source, expected = tmp_path / "source", set()
    for folder, package in FOLDERS.items():
        installed = package.replace(".", "/")
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
        files = (path for path in (source / folder).rglob("*") if path.is_file())
        expected |= {f"{installed}/{path.relative_to(source / folder).as_posix()}" for path in files}
    for name in "setup.cfg", "pyproject.toml", "README.md", "NOTICE":
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)

    (wheel,) = tmp_path.glob("*-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected


@pytest.mark.parametrize(
    ("python", "system", "machine", "left_out"),
    [
        ("3.11", "linux", "x86_64", set()),
        ("3.12", "win32", "AMD64", set()),
        ("3.11", "darwin", "arm64", {"carla"}),
        ("3.11", "linux", "aarch64", {"carla"}),
        ("3.13", "linux", "x86_64", {"carla"}),
        ("3.15", "linux", "x86_64", {"carla", "minari", "moviepy", "ray", "sb3-contrib"}),
    ],
)
def test_development_asks_only_for_what_has_wheels(python, system, machine, left_out):
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    wanted = map(Requirement, config["options.extras_require"]["dev"].strip().splitlines())
    platform = {"python_version": python, "sys_platform": system, "platform_machine": machine}
    assert {each.name for each in wanted if each.marker and not each.marker.evaluate(platform)} == left_out


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_names_the_python_it_needs_and_follows_a_change_of_python(tmp_path):
    for name in "Makefile", "setup.cfg", "constraints.txt":
        shutil.copy(ROOT / name, tmp_path)

    def python(version):
        """An interpreter that claims this version, makes a venv of itself, and only logs calls of pip."""
        path = tmp_path / f"python{version}"
        path.write_text(f"""#!/bin/sh
case "$1 $2" in
"-m venv") [ "$3" = --clear ] && rm -rf .venv; mkdir -p .venv/bin; cp "$0" .venv/bin/python ;;
"-m pip") echo {version} >> installs ;;
--version*) echo Python {version} ;;
*) "{sys.executable}" -c "import os, sys; sys.version_info = {tuple(map(int, version.split(".")))}
sys.version = '{version}'; $2" ;;
esac
""")
        path.chmod(0o755)
        return f"PYTHON={path}"

    def make(*arguments):
        command = ["make", ".venv/installed", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True
        )

    refused = make(python("3.10.4"))
    assert (
        refused.returncode and "needs Python 3.11" in refused.stderr and "is Python 3.10.4" in refused.stderr
    )
    assert not (tmp_path / ".venv").exists()
    assert [make(*each).returncode for each in ([python("3.12.1")], [python("3.12.1")], [])] == [0, 0, 0]
    (tmp_path / ".venv" / "old").touch()
    assert make(python("3.10.4")).returncode and (tmp_path / ".venv" / "old").exists()
    assert make(python("3.13.0")).returncode == 0 and not (tmp_path / ".venv" / "old").exists()
    assert (tmp_path / "installs").read_text().split() == ["3.12.1", "3.13.0"]


@pytest.mark.parametrize(
    ("arguments", "expected"), [(["metrics"], "m/s²"), (["correlate", "scores.csv", "--target", "DS"], "L2")]
)
def test_commands_print_in_a_windows_code_page(tmp_path, arguments, expected):
    (tmp_path / "scores.csv").write_text("method,L2,DS\na,1,30\nb,2,20\nc,3,25\n")
    command = [Path(sys.executable).with_name("olcl"), *arguments]
    printed = subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert expected in printed.decode("cp1252")
