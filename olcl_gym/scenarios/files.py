"""Scenario files."""

from pathlib import Path

from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios.readers.formats import reading
from olcl_gym.scenarios.readers.scenarionet import read_scenarionet
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.scenarios.source import Part


class SceneFiles(Part):
    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def read(self, index: int) -> Scenario:
        with reading(self.locate(index)):
            return read_scenarionet(self.paths[index].read_bytes())

    def locate(self, index: int) -> str:
        return str(self.paths[index])

    def stamp(self) -> str:
        return str([(path, path.stat().st_mtime_ns) for path in self.paths])


def file_parts(path: str) -> list[Part]:
    paths = [Path(path)] if Path(path).is_file() else sorted(Path(path).rglob("*.pkl"))
    if not paths:
        raise ScenarioError(f"{path}: no such file or folder")
    return [SceneFiles(paths)]
