"""What a study is asked to do, and where it keeps its work."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

from study.roster import FAMILIES, Model, members


@dataclasses.dataclass(frozen=True)
class Study:
    """The settings of a study.

    Attributes:
        out: Its folder.
        training: The scenes on which policies are trained, and the best predictor is chosen.
        judging: The scenes on which all else is measured.
        families: Those of the roster that take part.
        effort: The share of its steps for which each model is trained.
    """

    out: Path
    training: str
    judging: str
    families: tuple[str, ...] = tuple(FAMILIES)
    effort: float = 1.0

    @property
    def models(self) -> Path:
        """The folder of the training folders."""
        return self.out / "models"

    @property
    def runs(self) -> Path:
        """The folder of the run folders."""
        return self.out / "runs"

    @property
    def attacks(self) -> Path:
        """The folder of the attack folders."""
        return self.out / "attacks"

    def policies(self, names: Iterable[str] | None = None) -> dict[str, str]:
        """What `evaluate` takes for the policies that take part, or for those of them that are named."""
        specs = members(self.families)
        chosen = specs if names is None else {name: specs[name] for name in names if name in specs}
        return {
            name: str(spec.path(self.models)) if isinstance(spec, Model) else spec
            for name, spec in chosen.items()
        }
