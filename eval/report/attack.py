"""The page of an attack: its rates, the weaknesses that it found, and each find beside its witness."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from olcl_gym.agents.attack.verdicts import WEAKNESSES
from olcl_gym.agents.attack.witnesses import CAREFUL
from olcl_gym.errors import ScenarioError
from olcl_gym.eval.attack.finished import Attacks
from olcl_gym.eval.attack.folder import CSV, REPORT
from olcl_gym.eval.report.cells import MOST_ROWS, Cell, Table, decimal, first_rows, make_table, whole
from olcl_gym.eval.report.player import Shows, View
from olcl_gym.eval.report.svg import GREY, PALETTE, Canvas
from olcl_gym.eval.report.templates import render
from olcl_gym.files import writing

ROOM = 20_000_000  # bytes of the page for drives


def write_attack_report(attacks: Attacks) -> Path:
    """Write the attack folder's report.html, which needs no other file and no network."""
    shows, finds = Shows(ROOM), attacks.finds
    # Weaknesses take turns, from the smallest change of each, so that a page with room for few shows all.
    turns = finds.groupby("weakness")["moved"].rank(method="first")
    listed = finds.assign(turn=turns).sort_values(["turn", "moved"], kind="stable")[:MOST_ROWS]
    links = [_link(attacks, shows, row) for row in listed.itertuples()]
    page, _ = render(
        Path(__file__).with_name("attack.html"),
        attacks=attacks,
        rates=_rates(attacks),
        weaknesses=_weaknesses(finds),
        sizes=_sizes(finds) if len(finds) else None,
        finds=_finds(listed, links, len(finds)),
        careful=int((finds["witness"] == CAREFUL).sum()),
        player=shows.markup(),
    )
    with writing(attacks.folder / REPORT) as file:
        file.write(page.encode())
    return attacks.folder / REPORT


def _link(attacks: Attacks, shows: Shows, row: Any) -> str:
    """What plays a find. It is empty if the page is full, or the original scene is no longer there."""
    try:
        drives = attacks.drives(row.variant_id)
    except ScenarioError:
        return ""
    track = drives.crash.scenario.tracks.ids.index(row.road_user)
    how = "brakes for what it sees" if row.witness == CAREFUL else "knows what will happen"
    views = [
        View("Original", drives.original, f"{attacks.policy} drives safely.", {track: "as logged"}),
        View("Find", drives.crash, _change_in_words(row), {track: "changed"}),
        View("Witness", drives.witness, f"A driver who {how}.", {track: "changed"}),
    ]
    return shows.add(row.variant_id, row.scenario_id, views) or ""


def _change_in_words(row: Any) -> str:
    parts = []
    if abs(row.speed_change) >= 0.05:
        way = "faster" if row.speed_change > 0 else "slower"
        parts.append(f"Up to {abs(row.speed_change):.1f} m/s {way} from {row.speed_from:.1f} s.")
    if abs(row.swerve) >= 0.05:
        side = "left" if row.swerve > 0 else "right"
        parts.append(f"Up to {abs(row.swerve):.1f} m to its {side} from {row.swerve_from:.1f} s.")
    if row.start_left or row.start_turn or row.start_speed:
        parts.append("The ego's start is shifted.")
    return " ".join(parts)


def _rates(attacks: Attacks) -> Table:
    rates = attacks.rates() if len(attacks.attacked) else pd.DataFrame()
    rows = [
        [
            name.capitalize(),
            whole(int(row["count"])),
            Cell(f"{row.rate:.0%}", row.rate, f"{row.low:.0%} to {row.high:.0%}"),
        ]
        for name, row in rates.iterrows()
    ]
    return make_table(
        ["Outcome", "Scenes", "Share"],
        rows,
        "What the search achieved, over the scenes that the policy drives safely",
        "Intervals cover 95%. Scenes with one parent count as one. A longer search could find more.",
    )


def _weaknesses(finds: pd.DataFrame) -> Table:
    rows = [
        [
            name,
            WEAKNESSES[name],
            whole(len(own)),
            whole(int((own["witness"] == CAREFUL).sum())),
            decimal(own["moved"].median(), 1),
            decimal(own["closing_speed"].median(), 1),
        ]
        for name, own in sorted(finds.groupby("weakness"), key=lambda group: -len(group[1]))
    ]
    head = ["Weakness", "What happens", "Finds", "With a careful witness", "Moved (m)", "Impact (m/s)"]
    return make_table(head, rows, "Kinds of weakness", "Distances and speeds are medians.")


def _sizes(finds: pd.DataFrame) -> Canvas:
    canvas, shares = Canvas("How small a change sufficed", 560, 300), np.linspace(0, 100, len(finds) + 1)
    curves = {"as first found": ("moved_before_shrinking", GREY), "after shrinking": ("moved", PALETTE[0])}
    widest = np.array([0, finds[["moved", "moved_before_shrinking"]].max(axis=None)])
    across, up = canvas.axes(widest, shares, "metres that the road user gets from its log", "% of finds")
    for column, colour in curves.values():
        sizes = np.sort(finds[column].to_numpy())
        canvas.line(across(sizes.repeat(2)), up(shares.repeat(2)[1:-1]), colour, stroke_width=2)
    canvas.legend({name: colour for name, (_, colour) in curves.items()})
    canvas.note(
        "Each curve is the share of finds that move their road user by at most that much, at any time."
    )
    return canvas


def _finds(listed: pd.DataFrame, links: list[str], count: int) -> Table:
    rows = [
        [
            Cell(row.scenario_id, link=link, style="watch" if link else ""),
            row.weakness,
            _change_in_words(row),
            decimal(row.moved, 1),
            decimal(row.crash_time, 1),
            decimal(row.closing_speed, 1),
            row.witness,
        ]
        for row, link in zip(listed.itertuples(), links, strict=True)
    ]
    head = ["Scene", "Weakness", "Change", "Moved (m)", "Crash at (s)", "Impact (m/s)", "Witness"]
    unlinked = "A scene without a link did not fit the page, or its original has moved." * ("" in links)
    return make_table(head, rows, "Finds", f"{first_rows(count, CSV)} {unlinked}".strip())
