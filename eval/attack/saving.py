"""Save an attack's tasks, and join them into its table and its store of scenes."""

import itertools
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from olcl_gym.eval.attack.folder import ATTACK_FOLDER, CSV, SCENES, SCHEMA, TABLE, unpack_find
from olcl_gym.eval.results import parts
from olcl_gym.eval.run.saving import SavedRun
from olcl_gym.files import writing
from olcl_gym.scenarios import check_scenario, codec
from olcl_gym.scenarios.layout.blocks import to_block
from olcl_gym.scenarios.layout.build import lay_out
from olcl_gym.scenarios.store import write_store


class SavedAttack(SavedRun):
    """A store cannot be empty, so an attack that finds nothing writes none."""

    layout, unit = ATTACK_FOLDER, "scenes"

    def _table_schema(self) -> pa.Schema:
        return SCHEMA

    def _join(self) -> dict[str, Any]:
        described = parts.join_parts(self._folder, self._work.tasks, SCHEMA, TABLE, CSV)
        variants = self._variants()
        if first := next(variants, None):
            with writing(self._folder / SCENES) as file:
                write_store(file, itertools.chain([first], variants))
        return described

    def _variants(self) -> Iterator[tuple[str, bytes, bytes]]:
        """Each find as a store holds it. Of scenes that share an id, the first counts, as in the table."""
        seen = set()
        for task in range(self._work.tasks):
            for row in parts.read_part(self._folder, task).to_pylist():
                if row["found"] and row["scenario_id"] not in seen:
                    payload = unpack_find(row["trace"])["scene"]
                    scenario = codec.decode(row["variant_id"], payload)
                    check_scenario(scenario)
                    yield scenario.id, payload, to_block(lay_out(scenario))
                seen.add(row["scenario_id"])
