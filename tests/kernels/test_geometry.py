"""Boxes and map queries, against Shapely and brute force."""

import numpy as np
import pytest
import shapely
from shapely import affinity

from olcl_gym.kernels.geometry import footprints_overlap, time_to_collision
from olcl_gym.kernels.nearest import RANKING, nearest_first
from olcl_gym.scenarios import Feature, FeatureKind
from olcl_gym.sim.prepare import prepare
from olcl_gym.sim.roads import beyond_edge, offroad_depth
from tests.helpers import box, scene


def polygon(state, time=0.0):
    x, y, heading, length, width, vx, vy = map(
        float, state[["x", "y", "heading", "length", "width", "vx", "vy"]].item()
    )
    upright = shapely.box(-length / 2, -width / 2, length / 2, width / 2)
    return affinity.translate(
        affinity.rotate(upright, heading, use_radians=True), x + vx * time, y + vy * time
    )


def random_box(rng, spread):
    return box(
        *rng.uniform(-spread, spread, 2), rng.uniform(-4, 4), *rng.uniform(0.5, 6, 2), *rng.uniform(-6, 6, 2)
    )


def test_overlap_agrees_with_shapely():
    rng = np.random.default_rng(0)
    pairs = [(random_box(rng, 4), random_box(rng, 4)) for _ in range(1000)]
    expected = [polygon(a).intersects(polygon(b)) for a, b in pairs]
    assert 200 < sum(expected) < 800
    assert [footprints_overlap(a, b) for a, b in pairs] == expected


def test_time_to_collision_is_when_moving_polygons_first_meet():
    rng, hits = np.random.default_rng(1), 0
    for _ in range(300):
        a, b = random_box(rng, 10), random_box(rng, 10)
        time = time_to_collision(a, b)
        # The hull of two poses is the area that b sweeps, as seen from a.
        until = min(time - 1e-3, 60.0)
        if time > 1e-3:
            later = affinity.translate(polygon(b, until), -float(a["vx"]) * until, -float(a["vy"]) * until)
            assert not polygon(b).union(later).convex_hull.intersects(polygon(a))
        if np.isfinite(time):
            hits += 1
            assert polygon(a, time).distance(polygon(b, time)) < 1e-3
    assert hits > 30


@pytest.mark.parametrize("count", [0, 5, 64, 65, 200, 5000])
@pytest.mark.parametrize("wanted", [16, 64])
def test_nearest_first_agrees_with_a_sort(count, wanted):
    distances = np.random.default_rng(count).permutation(count).astype(np.float32)
    ranking = np.zeros(1, RANKING)[0]
    found = nearest_first(distances, 150.0, wanted, ranking)
    assert ranking["order"][:found].tolist() == np.argsort(distances)[:wanted].tolist()


def test_nearest_first_copes_with_hundreds_of_ties():
    ranking = np.zeros(1, RANKING)[0]
    assert nearest_first(np.full(500, 3, np.float32), 10.0, 16, ranking) == 16
    assert len(set(ranking["order"][:16])) == 16


@pytest.mark.parametrize("seed", range(4))
def test_distance_beyond_the_edge_agrees_with_shapely_on_a_jagged_island(seed):
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    ring = rng.uniform(15, 40, 60)[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    area = shapely.Polygon(ring)
    prepared = prepare(scene(features=[Feature(FeatureKind.EDGE_BOUNDARY, np.vstack([ring, ring[:1]]))]))

    def expected(x, y):
        return area.exterior.distance(shapely.Point(x, y)) * (-1 if area.contains(shapely.Point(x, y)) else 1)

    # More cells than a scene keeps, so that some are evicted and filled again.
    for x, y in rng.uniform(-50, 50, (1000, 2)):
        assert beyond_edge(prepared, x, y, 0.0) == pytest.approx(expected(x, y), abs=0.04)
    for state in (random_box(rng, 40) for _ in range(200)):
        worst = max(expected(*point) for point in polygon(state).exterior.coords)
        assert offroad_depth(prepared, state) == pytest.approx(worst, abs=0.04)
