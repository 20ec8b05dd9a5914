"""The wheel is complete."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDERS = {
    "olcl_gym": "olcl_gym",
    "wrappers": "olcl_gym/wrappers",
    "agents": "olcl_gym/agents",
    "eval": "olcl_gym/eval",
}


def test_the_wheel_holds_every_source_file_and_no_other_package(tmp_path):
    source, expected = tmp_path / "source", set()
    for folder, installed in FOLDERS.items():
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
