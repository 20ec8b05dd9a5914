"""Each finished task is one Arrow file of rows and traces. The episode tables are joined from these."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from olcl_gym.errors import OlclError
from olcl_gym.eval.folder import CSV, PARTS, TABLE, writing
from olcl_gym.eval.job import COLUMNS, Outcome
from olcl_gym.eval.stats.spreadsheet import without_formulas
from olcl_gym.metrics import Metric

_ROWS_AT_ONCE = 16_384
_PRIVATE = [("item", pa.int64()), ("trace", pa.large_binary())]


def table_schema(metrics: Sequence[Metric]) -> pa.Schema:
    """The columns of the episode table."""
    fixed = [(name, pa.int64() if name == "seed" else pa.string()) for name in COLUMNS]
    return pa.schema(
        fixed + [(each.name, pa.string() if each.kind == "text" else pa.float64()) for each in metrics]
    )


def part_path(folder: Path, task: int) -> Path:
    """Where a task's outcome is kept."""
    return folder / PARTS / f"{task:06d}.arrow"


def save_part(folder: Path, task: int, outcome: Outcome, schema: pa.Schema) -> None:
    """Write a task's outcome, whole or not at all."""
    fields = pa.struct([*schema, *_PRIVATE])
    batch = pa.RecordBatch.from_struct_array(pa.array(outcome.rows, fields, from_pandas=True))
    batch = batch.replace_schema_metadata({"unreadable": json.dumps(outcome.unreadable)})
    with writing(part_path(folder, task)) as path, pa.OSFile(str(path), "wb") as file:
        with (
            pa.CompressedOutputStream(file, "zstd") as stream,
            pa.ipc.new_stream(stream, batch.schema) as writer,
        ):
            writer.write_batch(batch)


def read_part(folder: Path, task: int) -> pa.Table:
    """A task's rows, with their traces."""
    path = part_path(folder, task)
    try:
        return pa.ipc.open_stream(pa.input_stream(path, compression="zstd").read()).read_all()
    except (OSError, pa.ArrowException) as error:
        raise OlclError(f"{path} is missing or damaged. Run the same `olcl eval` command again.") from error


def finished_tasks(folder: Path, tasks: int) -> dict[int, int]:
    """The number of rows of each task that is saved and intact."""
    rows = {}
    for task in range(tasks):
        with contextlib.suppress(OlclError):
            rows[task] = len(read_part(folder, task))
    return rows


def join_parts(folder: Path, tasks: int, schema: pa.Schema, with_csv: bool) -> dict[str, Any]:
    """Write the episode tables, a few rows at a time, and return what run.json says about their scenes."""
    found: dict[str, Any] = {"scenarios": {}, "unreadable": []}
    with contextlib.ExitStack() as stack:
        table = stack.enter_context(pq.ParquetWriter(stack.enter_context(writing(folder / TABLE)), schema))
        if with_csv:
            csv = stack.enter_context(
                pyarrow.csv.CSVWriter(str(stack.enter_context(writing(folder / CSV))), schema)
            )
        for rows in _grouped(_without_duplicates(folder, tasks, found), schema):
            table.write_table(rows)
            if with_csv:
                csv.write_table(_for_spreadsheets(rows))
    return found | {"scenarios": list(found["scenarios"])}


def _without_duplicates(folder: Path, tasks: int, found: dict[str, Any]) -> Iterator[pa.Table]:
    """Each part, less the scenes whose id an earlier one has."""
    for task in range(tasks):
        part = read_part(folder, task)
        found["unreadable"] += json.loads(part.schema.metadata[b"unreadable"])
        for scenario_id, item in dict.fromkeys(
            zip(part["scenario_id"].to_pylist(), part["item"].to_pylist(), strict=True)
        ):
            if (first := found["scenarios"].setdefault(scenario_id, item)) != item:
                found["unreadable"].append({"source": f"item {item}", "error": f"duplicate of item {first}"})
                part = part.filter(pc.field("item") != item)
        yield part


def _grouped(parts: Iterator[pa.Table], schema: pa.Schema) -> Iterator[pa.Table]:
    waiting, count = [], 0
    for part in parts:
        waiting.append(part.select(schema.names))
        count += len(part)
        if count >= _ROWS_AT_ONCE:
            yield pa.concat_tables(waiting).combine_chunks()
            waiting, count = [], 0
    if count:
        yield pa.concat_tables(waiting).combine_chunks()


def _for_spreadsheets(rows: pa.Table) -> pa.Table:
    texts = [field.name for field in rows.schema if field.type == pa.string()]
    guarded = without_formulas(rows.select(texts).to_pandas())
    columns = [pa.array(guarded[name]) if name in texts else rows[name] for name in rows.schema.names]
    return pa.table(columns, rows.schema.names).cast(rows.schema)
