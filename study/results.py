"""Turn the study's runs into its tables and its figure."""

from collections.abc import Iterator

import pandas as pd

from olcl_gym.conventions import OPEN_LOOP, REACTIVE
from olcl_gym.eval import stats
from olcl_gym.files import writing
from study import attacks, conditions, figure
from study.agreement import ENDS, every_score, gains, means, table_of, wrong_orders
from study.contest import Contest, over_splits
from study.driving import episodes
from study.jobs import durations
from study.plan import Study
from study.predictors import TARGET, with_combinations
from study.roster import FAMILY_OF, LEARNED, members

FOLLOWED = ("ade", "pdms", "epdms_two_stage")  # the predictors that are followed into other closed loops
PANELS = {
    "ade": "Open loop: ade (m)",
    "pdms": "Open loop: pdms",
    "epdms_two_stage": "Open loop: epdms_two_stage",
}
_PLANNED = ["ade", "pdms", "epdms_two_stage", "epdms_two_stage_own", "epdms_two_stage_fallback"]
_GAINS = [
    ("epdms_two_stage", "epdms_stage_one"),
    ("epdms_two_stage_own", "epdms_stage_one"),
    ("epdms_two_stage", "pdms"),
    ("pdms", "ade"),
]
_LONGEST_SHOWN = 150  # rows. A longer table is only in its CSV file.


def write_results(study: Study) -> None:
    """Write each table as tables/NAME.csv, all of them as results.md, and the figure as figure.svg."""
    tables, folder = dict(_tables(study)), study.out / "tables"
    folder.mkdir(exist_ok=True)
    page = [
        f"# Results\n\nTrained on `{study.training}`, and judged on `{study.judging}`.",
        "![](figure.svg)",
    ]
    for name, table in tables.items():
        with writing(folder / f"{name}.csv") as file:
            table.to_csv(file, float_format="%.4f")
        shown = markdown(table) if len(table) <= _LONGEST_SHOWN else f"It has {len(table):,} rows."
        page += [f"## [{name}](tables/{name}.csv)", shown]
    figure.draw(study.out / "figure.svg", tables["policies"], tables["agreement"], PANELS)
    with writing(study.out / "results.md") as file:
        file.write(("\n\n".join(page) + "\n").encode())


def markdown(table: pd.DataFrame) -> str:
    """The table with its index, and with each interval in the cell of its figure."""
    table = table.reset_index()
    cells = {name: [_cell(value, name) for value in column] for name, column in table.items()}
    for name in [name for name in cells if name + ENDS[1] in cells]:
        ends = zip(cells[name], *(cells.pop(name + end) for end in ENDS[1:]), strict=True)
        cells[name] = [f"{value} ({low} to {high})" if low else value for value, low, high in ends]
    rows = [list(cells), ["---"] * len(cells), *zip(*cells.values(), strict=True)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(value: object, column: str) -> str:
    if not isinstance(value, float):
        return "" if pd.isna(value) else str(value)
    decimals = 1 if "%" in column or column.startswith("Calls") else 2
    return "" if pd.isna(value) else f"{value:z.{decimals}f}".replace("-", "−")


def _tables(study: Study) -> Iterator[tuple[str, pd.DataFrame]]:
    judging = with_combinations(episodes(study, "judging"))
    everyone, learned = table_of(judging), table_of(judging, members(LEARNED))
    driven = conditions.in_percent(
        means(judging, REACTIVE, [TARGET, "failure", "progress"], TARGET), ["failure"]
    )
    policies = means(judging, OPEN_LOOP, _PLANNED).join(driven)
    policies.insert(0, "family", policies.index.map(FAMILY_OF))
    yield "policies", policies
    yield "agreement", every_score(judging)
    gained = [gains(everyone, _GAINS, "All"), gains(learned, _GAINS, "Learned")]
    yield "gains", pd.concat(gained, axis=1).rename_axis("Pearson agreement of")

    contest = Contest(with_combinations(episodes(study, "choosing")), judging, study.families)
    yield (
        "wrong_orders",
        wrong_orders(everyone, dict.fromkeys([*FOLLOWED, "epdms_two_stage_own", contest.choice])),
    )
    yield "test", contest.test()
    yield "splits", (splits := contest.splits())
    yield "test_over_splits", over_splits(splits)
    yield "choices_over_splits", splits["choice"].value_counts().to_frame("Splits")
    yield "closed_loop_on_a_fifth", contest.fifths()
    yield "without_outlier", contest.without(outlier := contest.outlier())

    traffic = episodes(study, "traffic")
    loops = {
        "replanning": conditions.by_interval(judging, episodes(study, "replanning")),
        "traffic": conditions.by_traffic(traffic),
    }
    for name, each in loops.items():
        yield name, conditions.changes(judging, each, FOLLOWED).rename_axis(name)
        yield f"{name}_by_policy", conditions.scores(each)
    others = {name: rows[rows["policy"] != outlier] for name, rows in loops["replanning"].items()}
    yield (
        "replanning_without_outlier",
        conditions.changes(judging, others, FOLLOWED).rename_axis("replanning"),
    )
    yield "traffic_cards", conditions.traffic_cards(loops["traffic"])
    reversals = stats.traffic_reversals(traffic, [TARGET]).set_index("traffic_a")
    yield "traffic_reversals", reversals
    yield "confirmed_traffic_reversals", reversals[reversals["confirmed"]]
    if attacks.has_variants(study):
        planned = pd.concat([judging, episodes(study, attacks.RUN)])
        both = attacks.attacked_loops(study, loops["traffic"][conditions.LOG])
        yield "attacks", attacks.finds(study)
        yield "attacked", conditions.changes(planned, both, FOLLOWED).rename_axis("scenes")
        yield "attacked_by_policy", conditions.scores(both)
    yield "every_vehicle", conditions.every_vehicle(episodes(study, "every_vehicle"))

    yield (
        "runs",
        pd.DataFrame([_counts(study, run.name) for run in sorted(study.runs.iterdir())]).set_index("run"),
    )
    minutes = durations(study.out).groupby("stage", sort=False)[["cpu", "wall"]].sum() / 60
    yield "minutes", minutes


def _counts(study: Study, run: str) -> dict[str, object]:
    rows = episodes(study, run)
    return {
        "run": run,
        "Scenes or agents": rows["scenario_id"].nunique(),
        "Episodes": len(rows),
        "Failed to run": int((rows["status"] != "ok").sum()),
    }
