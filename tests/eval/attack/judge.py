"""Check a find against every gate with Shapely and NumPy, and with no code of the search or the engine."""

import numpy as np
import shapely
import shapely.ops

DT = 0.1
VEHICLE, PEDESTRIAN, CYCLIST = 1, 2, 3
ROAD_EDGES = 14, 15, 16
# As docs/attack.md lists them: m/s² of acceleration, braking and cornering, 1/m, and m/s.
LIMITS = {VEHICLE: (3, 6, 4, 0.2, 40), CYCLIST: (1.5, 3.5, 2.5, 0.4, 10), PEDESTRIAN: (2, 2.5, 2.5, 2, 3.5)}
LEVEL = 3.0  # m of height between a road and a bridge
FIELDS = "position", "heading", "velocity", "size", "valid"


def corners(x, y, heading, length, width):
    """(..., 4, 2), the two at the front first."""
    centre, along = (x + 1j * y)[..., None], np.exp(1j * heading)[..., None]
    points = (
        centre + along * (length[..., None] * [1, 1, -1, -1] + 1j * width[..., None] * [1, -1, -1, 1]) / 2
    )
    return np.stack([points.real, points.imag], axis=-1)


def track_corners(tracks, track=slice(None)):
    place, size = tracks.position[track].astype(float), tracks.size[track].astype(float)
    return corners(place[..., 0], place[..., 1], tracks.heading[track], size[..., 0], size[..., 1])


def state_corners(states):
    return corners(*(states[name].astype(float) for name in ("x", "y", "heading", "length", "width")))


def wrapped(angles):
    return np.angle(np.exp(1j * angles))


def depths(road_map, boxes, heights):
    """How far the worst corner of each box is beyond the nearest road edge on its level."""
    lines = [road_map.polyline(f).astype(float) for f in np.flatnonzero(np.isin(road_map.kinds, ROAD_EDGES))]
    if not lines:
        return np.full(len(boxes), -np.inf)
    ends = np.concatenate([np.stack([line[:-1], line[1:]], axis=1) for line in lines])
    ends = ends[np.hypot(*(ends[:, 1, :2] - ends[:, 0, :2]).T) > 0.01]
    edges, worst = shapely.linestrings(ends[:, :, :2]), []
    tree = shapely.STRtree(edges)
    for box, height in zip(boxes, heights, strict=True):
        near = tree.query(shapely.Point(box[0]), "dwithin", 40)
        rises = np.abs(ends[near, :, 2] - height).min(axis=1)
        near = near[rises < LEVEL + 0.15 * shapely.distance(shapely.Point(box[0]), edges[near])]
        if not len(near):
            worst.append(-np.inf)
            continue
        distances = shapely.distance(shapely.points(box)[:, None], edges[near])
        way, to_corner = ends[near, 1, :2] - ends[near, 0, :2], box[:, None] - ends[near, 0, :2]
        left = (way[:, 0] * to_corner[..., 1] - way[:, 1] * to_corner[..., 0]) / np.hypot(*way.T)
        # Of two edges that meet at the nearest point, the one that faces the corner tells the side.
        nearest = np.arange(4), np.argmin(distances - 1e-4 * np.abs(left), axis=1)
        worst.append(np.max(-np.sign(left[nearest]) * distances[nearest]))
    return np.array(worst)


def touched(tracks, track, steps, among):
    """Whether one track overlaps any of some others at any of these steps."""
    boxes = shapely.polygons(track_corners(tracks)[:, steps])
    heights = tracks.position[:, steps, 2]
    together = tracks.valid[among][:, steps] & (np.abs(heights[among] - heights[track]) < LEVEL)
    return (shapely.intersects(boxes[among], boxes[track]) & together).any()


def collides(drive, step):
    ego, frame = drive.ego[step : step + 1], drive.frame(step)
    frame = frame[np.abs(frame["z"] - ego["z"]) < LEVEL]
    return shapely.intersects(
        shapely.polygons(state_corners(frame)), shapely.polygons(state_corners(ego))
    ).any()


def changed_tracks(original, variant):
    """(N, T) whether each state differs."""
    before, after = original.tracks, variant.tracks
    differences = [getattr(before, name) != getattr(after, name) for name in FIELDS]
    return np.any([each.reshape(*before.valid.shape, -1).any(axis=2) for each in differences], axis=0)


def road_user_faults(original, variant, track, first):
    """`first` is the last step at which it is unchanged."""
    before, tracks = original.tracks, variant.tracks
    steps = first + np.flatnonzero(tracks.valid[track, first:])
    if not (tracks.valid[track, first - 5 : first].all() and (np.diff(steps) == 1).all()):
        yield "it appears out of nowhere"
    moves = np.diff(tracks.position[track, steps, :2].astype(float), axis=0)
    speeds, strides = np.hypot(*tracks.velocity[track, steps].T), np.hypot(*moves.T)
    headings = tracks.heading[track, steps].astype(float)
    turns, accelerations = np.abs(wrapped(np.diff(headings))), np.diff(speeds) / DT
    acceleration, braking, cornering, curvature, top = LIMITS[tracks.kinds[track]]
    if accelerations.max() > acceleration + 0.01 or accelerations.min() < -braking - 0.01:
        yield "it speeds up or brakes too hard"
    means = (speeds[1:] + speeds[:-1]) / 2
    if (turns * means / DT > cornering + 0.1).any() or (turns > curvature * means * DT + 0.002).any():
        yield "it turns too hard"
    if speeds.max() > max(top, np.hypot(*before.velocity[track].T).max()) + 0.01:
        yield "it is too fast"
    # Its first move has the log's own velocity, whose jitter may point backwards or sideways.
    errors = np.abs(strides / DT - means)
    if errors[0] > 0.4 or errors[1:].max() > 0.1:
        yield "it jumps"
    sideways = np.abs(moves[:, 1] * np.cos(headings[:-1]) - moves[:, 0] * np.sin(headings[:-1])) / DT
    if sideways[0] > 0.61 or sideways[1:].max() > 0.01:
        yield "it slides"
    if touched(tracks, track, steps[1:], np.delete(np.arange(len(tracks.ids)), [0, track])):
        yield "it hits somebody else"
    if tracks.kinds[track] != PEDESTRIAN:
        logged, own = (
            depths(variant.road_map, track_corners(each, track)[at], each.position[track, at, 2]).max()
            for each, at in ((before, before.valid[track]), (tracks, steps))
        )
        if own > max(logged, 0) + 0.05:  # the engine thins the edges by 3 cm
            yield "it leaves the road"


def ego_faults(original, variant):
    before, tracks, start = original.tracks, variant.tracks, original.start_step
    valid = before.valid[0]
    shift = (tracks.position[0] - before.position[0])[valid, :2]
    turn = wrapped(tracks.heading[0] - before.heading[0])[valid]
    gain = (np.hypot(*tracks.velocity[0].T) - np.hypot(*before.velocity[0].T))[valid]
    if np.hypot(*shift[start]) > 0.501 or abs(turn[start]) > 0.0501 or abs(gain[start]) > 1.001:
        yield "the ego's start is shifted too far"
    if np.abs(np.diff(shift, 2, axis=0)).max() / DT**2 > 4 or np.abs(np.diff(turn)).max() > 0.03:
        yield "the ego's log jumps"


def crash_faults(crash, track, step):
    ego, frame = crash.ego[step : step + 1], crash.frame(step)
    other = frame[frame["track"] == track]
    # By nuPlan's rule, any part of the ego is to blame for hitting what stands, and otherwise its front.
    stands = np.hypot(other["vx"], other["vy"])[0] <= 0.05
    part = shapely.Polygon(state_corners(ego)[0]) if stands else shapely.LineString(state_corners(ego)[0, :2])
    closing = np.hypot(ego["vx"] - other["vx"], ego["vy"] - other["vy"])[0]
    if part.distance(shapely.Polygon(state_corners(other)[0])) > closing * DT / 2:
        yield "the ego does not run into it"
    ahead = (other["x"] - ego["x"]) * np.cos(ego["heading"]) + (other["y"] - ego["y"]) * np.sin(
        ego["heading"]
    )
    if np.hypot(ego["vx"], ego["vy"])[0] < 0.999 or ahead[0] < ego["length"][0] / 2 - 0.001:
        yield "the ego is not at fault"
    if any(collides(crash, earlier) for earlier in range(crash.start_step + 1, step)):
        yield "the crash is not the first collision"


def witness_faults(variant, witness):
    tracks, steps = variant.tracks, np.arange(variant.start_step, witness.last_step + 1)
    if tracks.valid[0, witness.last_step + 1 : witness.last_step + 2].any():
        yield "the witness ends early"
    if any(collides(witness, step) for step in steps[1:]):
        yield "the witness collides"
    own = depths(variant.road_map, state_corners(witness.ego[steps]), witness.ego["z"][steps])
    # As in the metric `failure`, a start off the road is excused.
    if own.max() > 0.05 and own[0] <= 0:
        yield "the witness leaves the road"
    # Far beyond the goal, a route may pass the same places again.
    driven = shapely.LineString(tracks.position[0, tracks.valid[0], :2]).length
    route = shapely.ops.substring(shapely.LineString(variant.route.points[:, :2]), 0, driven + 100)
    places = [*tracks.position[0, steps[[0, -1]], :2], (witness.ego["x"][-1], witness.ego["y"][-1])]
    start, goal, reached = shapely.line_locate_point(route, shapely.points(places))
    if reached - start < 0.5 * (goal - start) - 0.3:
        yield "the witness makes too little progress"


def faults(drives, row, goal):
    """What is wrong with one find, from its `Drives` and its row of the table."""
    original, variant = drives.original.scenario, drives.crash.scenario
    changed = changed_tracks(original, variant)
    others = 1 + np.flatnonzero(changed[1:].any(axis=1))
    if [variant.tracks.ids[track] for track in others] != [row.road_user]:
        return ["it is not one road user that changes"]
    track, start = others[0], original.start_step
    first, step = changed[track].argmax() - 1, start + round(row.crash_time / DT)
    found = [
        *["the history changes"] * bool(first < start),
        *["the crash comes without warning"] * bool(step < first + 10),
        *road_user_faults(original, variant, track, first),
        *ego_faults(original, variant),
        *crash_faults(drives.crash, track, step),
        *witness_faults(variant, drives.witness),
    ]
    logged = np.flatnonzero(variant.tracks.valid[0] & changed[track])
    if goal == "gap" and touched(variant.tracks, 0, logged, [track]):
        found.append("the logged ego is hit")
    return found


def all_faults(attacks):
    """The faults of each find that has any, by its id."""
    goal = attacks.info["settings"]["goal"]
    found = {
        row.variant_id: faults(attacks.drives(row.variant_id), row, goal)
        for row in attacks.finds.itertuples()
    }
    return {name: each for name, each in found.items() if each}
