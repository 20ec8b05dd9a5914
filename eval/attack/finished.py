"""A finished attack: its table, its rates, its scenes and the drives of each find."""

import dataclasses
import functools
import os
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from olcl_gym.agents.attack.witnesses import CAREFUL, replayed
from olcl_gym.errors import SettingsError
from olcl_gym.eval.attack.folder import ATTACK_FOLDER, INFO, SCENES, TABLE, unpack_find
from olcl_gym.eval.results import traces
from olcl_gym.eval.results.folder import damaged
from olcl_gym.eval.results.parts import SavedRows
from olcl_gym.eval.results.rows import OK
from olcl_gym.eval.stats.intervals import mean_interval
from olcl_gym.eval.terminal import listing, printable, table
from olcl_gym.scenarios import check_scenario, codec
from olcl_gym.sim.drive import Drive


class Drives(NamedTuple):
    """The stored drives of one find."""

    original: Drive  # the policy's, in the unchanged scene
    crash: Drive  # the policy's, in the variant
    witness: Drive


@dataclasses.dataclass(eq=False, repr=False)
class Attacks:
    """What `attack` returns. Printing it gives the summary.

    Attributes:
        table: One row for each scene, as in attacks.csv.
        info: The contents of attack.json.
        folder: The attack folder.
    """

    table: pd.DataFrame
    info: dict[str, Any]
    folder: Path

    def __repr__(self) -> str:
        return f"Attacks({len(self.finds):,} finds in {len(self.table):,} scenes, folder={self.folder})"

    def __str__(self) -> str:
        lines = [printable(f"{self.headline} {self.left_out}".strip())]
        if len(self.attacked):
            rates = self.rates()
            shown = {
                "scenes": rates["count"],
                "share": rates["rate"].map("{:.0%}".format),
                "95% interval": [
                    f"{low:.0%} to {high:.0%}" for low, high in zip(rates["low"], rates["high"], strict=True)
                ],
            }
            lines += ["", table(pd.DataFrame(shown))]
        if len(self.finds):
            kinds = (f"{name} ({count})" for name, count in self.finds["weakness"].value_counts().items())
            lines += ["", f"Weaknesses: {listing(kinds)}."]
            lines += [
                f"The changed road user gets a median of {self.finds['moved'].median():.1f} m from its log."
            ]
        return "\n".join([*lines, *map(printable, self.problems)])

    @property
    def policy(self) -> str:
        """The name of the policy that was attacked."""
        return next(iter(self.info["settings"]["policies"]))

    @property
    def attacked(self) -> pd.DataFrame:
        """The rows of the scenes that the policy drives safely when they are unchanged."""
        return self.table[self.table["safe"].fillna(False)]

    @property
    def finds(self) -> pd.DataFrame:
        """The rows that have a variant."""
        return self.table[self.table["found"].fillna(False)]

    @property
    def scenes(self) -> Path | None:
        """The store of the variants, to give as `scenarios`. None if nothing was found."""
        return self.folder / SCENES if len(self.finds) else None

    @property
    def headline(self) -> str:
        """What was found, in a sentence."""
        settings = self.info["settings"]
        if not len(self.attacked):
            return (
                f"There is no rate, since {self.policy} completed no scene safely in {settings['modes'][0]}."
            )
        aim = "passes in open loop and yet crashes" if settings["goal"] == "gap" else "crashes"
        return (
            f"{self.policy} {aim} in a variant of {len(self.finds):,} of the {len(self.attacked):,} scenes "
            f"that it drives safely in {settings['modes'][0]}."
        )

    @property
    def left_out(self) -> str:
        """A sentence on the scenes that were not attacked, if there are any."""
        unsafe = (~self.table["safe"]).sum()
        return (
            f"The policy already fails or collides in {unsafe:,} of all scenes, left out here."
            if unsafe
            else ""
        )

    @property
    def problems(self) -> list[str]:
        """A sentence on the scenes in which the policy failed to run, and one on the unreadable ones."""
        failed, unreadable = self.table[self.table["status"] != OK], self.info["unreadable"]
        errors = {
            "The search failed to run": failed["error"].tolist(),
            "Reading failed": [each["error"] for each in unreadable],
        }
        return [
            f"{what} for {len(texts):,} of the scenes, which are in no rate. The first error: {texts[0]}"
            for what, texts in errors.items()
            if texts
        ]

    @property
    def ok(self) -> bool:
        """Whether every scene could be read and searched."""
        return not self.problems

    def rates(self) -> pd.DataFrame:
        """The `count`, `rate`, `low` and `high` of each outcome, over the scenes that were attacked.

        Scenes with one parent count as one in the rate and in its 95% interval.
        """
        rows = self.attacked
        is_gap = self.info["settings"]["goal"] == "gap"
        outcomes = {
            "any collision": rows["collided"],
            "at fault": rows["at_fault"],
            "at fault, with a witness" + ", and passed in open loop" * is_gap: rows["found"],
            "the same, with a careful witness": rows["witness"] == CAREFUL,
        }
        units, rates = rows["parent"].fillna(rows["scenario_id"]), {}
        for name, flags in outcomes.items():
            values = flags.fillna(False).to_numpy(float)
            rates[name] = int(values.sum()), *mean_interval(values, units, flag=True)[:3]
        return pd.DataFrame.from_dict(rates, orient="index", columns=["count", "rate", "low", "high"])

    def drives(self, variant_id: str, scenarios: Any = None) -> Drives:
        """A find's drives. `scenarios` says where the original is, if it has moved since the attack."""
        row, pieces = self._stored(variant_id)
        original = traces.scenario_of(row["origin"], row["scenario_id"], scenarios)
        crash, witness = (self._drive(variant_id, pieces, name) for name in ("crash", "witness"))
        return Drives(traces.replay(pieces["original"], original), crash, witness)

    def replay_witness(self, variant_id: str) -> Drive:
        """Drive the witness's stored commands through the engine again."""
        stored = self._drive(variant_id, self._stored(variant_id)[1], "witness")
        return replayed([stored.scene], [stored.commands], stored.mode)[0]

    @functools.cached_property
    def _rows(self) -> SavedRows:
        return SavedRows(self.folder)

    def _stored(self, variant_id: str) -> tuple[dict[str, Any], dict[str, bytes]]:
        originals = self.finds["scenario_id"][self.finds["variant_id"] == variant_id]
        if originals.empty:
            raise SettingsError(f"{self.folder} has no variant {variant_id!r}. See the table's variant_id.")
        row = self._rows.of_scenario(originals.iloc[0])[0]
        return row, unpack_find(row["trace"])

    def _drive(self, variant_id: str, pieces: dict[str, bytes], name: str) -> Drive:
        scenario = codec.decode(variant_id, pieces["scene"])
        check_scenario(scenario)
        return traces.replay(pieces[name], scenario)


def load_attack(folder: str | os.PathLike) -> Attacks:
    """Open the folder of a finished `olcl attack`."""
    folder = Path(folder).expanduser()
    if not (info := ATTACK_FOLDER.read(folder)):
        raise SettingsError(f"{folder} is no attack folder: it has no {INFO} that `olcl attack` wrote.")
    if not info.get("complete"):
        raise SettingsError(f"The attack in {folder} is unfinished. Run its command again with --resume.")
    try:
        rows = pq.read_table(folder / TABLE).to_pandas(types_mapper={pa.bool_(): pd.BooleanDtype()}.get)
    except (OSError, pa.ArrowException) as error:
        raise damaged(folder, folder / TABLE) from error
    return Attacks(rows, info, folder)
