"""Each finished task is one Arrow file of rows and traces. The episode tables are joined from these."""

import contextlib
import functools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from olcl_gym.errors import OlclError
from olcl_gym.eval.results.folder import PARTS, damaged
from olcl_gym.eval.results.rows import COLUMNS, OK, Outcome, Row, episode_of
from olcl_gym.eval.stats.spreadsheet import without_formulas
from olcl_gym.eval.stats.varied import REPLAN_EVERY
from olcl_gym.files import writing

if TYPE_CHECKING:
    from olcl_gym.metrics import Metric

_INDEX = "index.json"  # the tasks that hold each scenario
_ROWS_AT_ONCE = 16_384
_PARTS_KEPT = 8
# Columns that the episode table leaves out: the scene's index and location in the source, and what
# `traces.record_origin` and `traces.record` returned.
_PRIVATE = [("item", pa.int64()), ("source", pa.string()), ("origin", pa.binary()), ("trace", pa.binary())]


def table_schema(metrics: Sequence["Metric"]) -> pa.Schema:
    """The columns of the episode table."""
    numbers = {"seed": pa.int64(), REPLAN_EVERY: pa.float64()}
    fixed = [(name, numbers.get(name, pa.string())) for name in COLUMNS]
    measured = [(each.name, pa.string() if each.kind == "text" else pa.float64()) for each in metrics]
    return pa.schema(fixed + measured)


def save_part(folder: Path, task: int, outcome: Outcome, schema: pa.Schema) -> None:
    """Write a task's outcome, whole or not at all."""
    rows = pa.array(outcome.rows, pa.struct([*schema, *_PRIVATE]), from_pandas=True)
    batch = pa.RecordBatch.from_struct_array(rows)
    batch = batch.replace_schema_metadata({"unreadable": json.dumps(outcome.unreadable)})
    (folder / PARTS).mkdir(exist_ok=True)
    with (
        writing(_path(folder, task)) as file,
        pa.CompressedOutputStream(file, "zstd") as stream,
        pa.ipc.new_stream(stream, batch.schema) as writer,
    ):
        writer.write_batch(batch)


def saved_tasks(folder: Path, tasks: int) -> tuple[dict[int, int], set[int]]:
    """How many episodes ran in each task that is saved intact, and the tasks in which nothing went wrong."""
    ran, whole = {}, set()
    for task in range(tasks):
        with contextlib.suppress(OlclError):
            part = read_part(folder, task)
            ran[task] = part["status"].to_pylist().count(OK)
            if ran[task] == len(part) and not _unreadable(part):
                whole.add(task)
    return ran, whole


def with_saved_rows(folder: Path, task: int, outcome: Outcome) -> Outcome:
    """A task's new outcome, in which each episode that had already run keeps its saved row."""
    saved = {episode_of(row): row for row in read_part(folder, task).to_pylist()}
    rows = {episode_of(row): row for row in outcome.rows}
    if saved.keys() - rows.keys():  # a scene could not be read this time
        return Outcome(list(saved.values()), _unreadable(read_part(folder, task)))
    rows |= {episode: row for episode, row in saved.items() if row["status"] == OK}
    return Outcome(list(rows.values()), outcome.unreadable)


class SavedRows:
    """The rows of a finished run, with their traces and without their metrics. It keeps the latest parts."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._part = functools.lru_cache(_PARTS_KEPT)(self._read)

    def of_scenario(self, scenario_id: str) -> list[Row]:
        """One scenario's rows."""
        parts = map(self._part, self._tasks.get(scenario_id, []))
        own = (part.filter(pc.equal(part["scenario_id"], scenario_id)) for part in parts)
        rows = [row for part in own for row in part.to_pylist()]
        return [row for row in rows if row["item"] == rows[0]["item"]]

    @functools.cached_property
    def _tasks(self) -> dict[str, list[int]]:
        try:
            return json.loads((self._folder / PARTS / _INDEX).read_bytes())
        except (OSError, ValueError) as error:
            raise damaged(self._folder, self._folder / PARTS / _INDEX) from error

    def _read(self, task: int) -> pa.Table:
        part, columns = read_part(self._folder, task), {*COLUMNS, *(name for name, _ in _PRIVATE)}
        return part.select([name for name in part.column_names if name in columns])  # an older run lacks some


def join_parts(
    folder: Path, tasks: int, schema: pa.Schema, table_name: str, csv_name: str | None
) -> dict[str, Any]:
    """Write the episode tables, a few rows at a time, and return what run.json says about their scenes."""
    scenes = _Scenes()
    with contextlib.ExitStack() as stack:
        table = stack.enter_context(
            pq.ParquetWriter(stack.enter_context(writing(folder / table_name)), schema)
        )
        if csv_name:
            csv = stack.enter_context(
                pa.csv.CSVWriter(stack.enter_context(writing(folder / csv_name)), schema)
            )
        for rows in _grouped((scenes.add(task, read_part(folder, task)) for task in range(tasks)), schema):
            table.write_table(rows)
            if csv_name:
                csv.write_table(_for_spreadsheets(rows))
    with writing(folder / PARTS / _INDEX) as file:
        file.write(json.dumps(scenes.tasks).encode())
    return {"scenarios": list(scenes.tasks), "unreadable": scenes.unreadable}


class _Scenes:
    """The scenes of the parts so far. Of those that share an id, the first counts."""

    def __init__(self) -> None:
        self.tasks: dict[str, list[int]] = {}
        self.unreadable: list[dict[str, str]] = []
        self._first: dict[str, tuple[int, str]] = {}

    def add(self, task: int, part: pa.Table) -> pa.Table:
        """Note a part's scenes, and return it without the duplicates."""
        self.unreadable += _unreadable(part)
        duplicates = set()
        columns = (part[name].to_pylist() for name in ("scenario_id", "item", "source"))
        for scenario_id, item, source in dict.fromkeys(zip(*columns, strict=True)):
            first_item, first_source = self._first.setdefault(scenario_id, (item, source))
            if item == first_item:
                self.tasks.setdefault(scenario_id, []).append(task)
            elif item not in duplicates:  # each of a scene's agents has an id of its own
                duplicates.add(item)
                error = f"{source}: the id {scenario_id!r} is a duplicate; it came first in {first_source}"
                self.unreadable.append({"source": source, "error": error})
                part = part.filter(pc.not_equal(part["item"], item))
        return part


def _path(folder: Path, task: int) -> Path:
    return folder / PARTS / f"{task:06d}.arrow.zst"


def read_part(folder: Path, task: int) -> pa.Table:
    """A saved task's rows."""
    path = _path(folder, task)
    try:
        stream = pa.input_stream(pa.py_buffer(path.read_bytes()), compression="zstd")
        part = pa.ipc.open_stream(stream.read()).read_all()
        part.validate(full=True)
    except (OSError, pa.ArrowException) as error:
        raise damaged(folder, path) from error
    return part


def _unreadable(part: pa.Table) -> list[dict[str, str]]:
    return json.loads(part.schema.metadata[b"unreadable"])


def _grouped(parts: Iterator[pa.Table], schema: pa.Schema) -> Iterator[pa.Table]:
    waiting, count = [], 0
    for part in parts:
        waiting.append(part.select(schema.names).take(np.arange(len(part))))  # a copy, which frees the traces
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
