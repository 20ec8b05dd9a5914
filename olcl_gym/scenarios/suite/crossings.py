"""Situations at junctions."""

from olcl_gym.scenarios.suite.actors import CYCLIST, Actor, Hold
from olcl_gym.scenarios.suite.background import QUEUE_HEAD, fill_junction, obey, slowing, trail
from olcl_gym.scenarios.suite.hazards import cross_in_front
from olcl_gym.scenarios.suite.junctions import TURNS, YELLOW_TIME, Junction, Side
from olcl_gym.scenarios.suite.paths import Path
from olcl_gym.scenarios.suite.stage import NUM_STEPS, Stage

LANE_COUNTS = ((1, 1), (1, 1), (2, 1), (1, 2), (2, 2))
HALF_LENGTH = 2.5  # m, about the ego's


def red_light(stage: Stage) -> None:
    """The light turns red before the ego can get to it."""
    rng = stage.rng
    junction = Junction(stage.atlas, rng, rng.choice(LANE_COUNTS), rng.choice([None, None, Side.RIGHT]))
    speed, yellow_from = stage.cruising(junction.arms[Side.OWN].limit), rng.uniform(-1.5, 1.5)
    junction.add_lights(NUM_STEPS, yellow_from=yellow_from)
    arrival = max(yellow_from + YELLOW_TIME + rng.uniform(0.2, 0.8), 1.5 + speed / 4.5)
    turn = rng.choice([Side.AHEAD, Side.AHEAD, Side.LEFT])
    ego = _approach(stage, junction, turn, speed * arrival, speed)
    if yellow_from > 0:  # the car in front may still get through
        leader = stage.add(junction.path(Side.OWN, Side.AHEAD), ego.after(rng.uniform(2.2, 3.2)), speed)
        obey(stage, leader, junction.arms[Side.OWN])
    fill_junction(stage, junction, [Side.OWN])


def green_light(stage: Stage) -> None:
    """The ego waits at a red light, or rolls up to it, and moves off on green."""
    rng = stage.rng
    junction = Junction(stage.atlas, rng, rng.choice(LANE_COUNTS), rng.choice([None, None, Side.AHEAD]))
    junction.add_lights(NUM_STEPS, green_from=rng.uniform(2.0, 3.5))
    turn = rng.choice([turn for turn in TURNS if turn in junction.arms])
    distance = rng.choice([QUEUE_HEAD, rng.uniform(4, 12)])
    _approach(stage, junction, turn, distance, slowing(distance - QUEUE_HEAD, 10.0))
    fill_junction(stage, junction, [Side.AHEAD] if turn == Side.LEFT else [])
    stage.goal = 5.0


def unprotected_left(stage: Stage) -> None:
    """The ego turns left on green, across oncoming traffic."""
    rng = stage.rng
    junction = Junction(stage.atlas, rng, rng.choice(LANE_COUNTS), rng.choice([None, None, Side.RIGHT]))
    junction.add_lights(NUM_STEPS)
    distance = rng.uniform(6, 14)
    ego = _approach(stage, junction, Side.LEFT, distance, slowing(distance + 5, 8.0))
    ego.style = ego.style._replace(anticipation=0.0)  # it has picked the car that it turns behind
    turning = junction.connector(Side.OWN, Side.LEFT)
    for lane in range(len(junction.arms[Side.AHEAD].entries)):
        point = junction.connector(Side.AHEAD, Side.AHEAD, lane).crossing(turning)
        car = _priority_car(stage, junction, Side.AHEAD, lane, point, rng.uniform(3.2, 4.6))
        ego.wait_for(car, 4.5, point, margin=-2.0)
    fill_junction(stage, junction, [Side.AHEAD])
    stage.goal = 11.0


def t_junction_merge(stage: Stage) -> None:
    """The ego stops at the end of a side street, and turns into the main road's traffic."""
    rng = stage.rng
    junction = Junction(stage.atlas, rng, (1, rng.choice([1, 1, 2])), Side.AHEAD)
    junction.add_stop_signs([Side.OWN])
    turn = rng.choice([Side.RIGHT, Side.RIGHT, Side.LEFT])
    ego = _approach_stop_sign(stage, junction, turn)
    for side in [Side.LEFT] if turn == Side.RIGHT else [Side.LEFT, Side.RIGHT]:
        for lane in range(len(junction.arms[side].entries)):
            through = junction.connector(side, Side.AHEAD, lane)
            point = through.at(through.station_of(ego.path.at(0)))
            car = _priority_car(stage, junction, side, lane, point, rng.uniform(4.0, 5.8))
            ego.wait_for(car, -0.4, point, margin=-8.0)
    fill_junction(stage, junction, [Side.LEFT] if turn == Side.RIGHT else [Side.LEFT, Side.RIGHT])


def all_way_stop(stage: Stage) -> None:
    """The ego stops at a four-way stop, where a car from the side was first."""
    rng = stage.rng
    junction = Junction(stage.atlas, rng, (1, 1))
    junction.add_stop_signs(Side)
    ego = _approach_stop_sign(stage, junction, rng.choice(TURNS))
    side = rng.choice([Side.LEFT, Side.RIGHT])
    path, arm = junction.path(side, Side.AHEAD), junction.arms[side]
    car = stage.add(path, -HALF_LENGTH - 1.2, 0.0, stage.cruising(arm.limit))
    car.holds.append(Hold(0.0, until=rng.uniform(0.2, 1.2)))
    ego.wait_for(car, -0.4, path.at(path.station_of(ego.path.at(0))), margin=-7.0)
    fill_junction(stage, junction, [side])


def crossing_cyclists(stage: Stage) -> None:
    """The ego stops at a priority road, along which a group of cyclists is riding."""
    rng = stage.rng
    junction = Junction(stage.atlas, rng, (1, 1), rng.choice([None, Side.AHEAD]))
    junction.add_stop_signs([Side.OWN, Side.AHEAD])
    ego = _approach_stop_sign(stage, junction, rng.choice([turn for turn in TURNS if turn in junction.arms]))
    path = junction.path(Side.LEFT, Side.AHEAD).offset(-0.9)
    crossing, riding = path.station_of(ego.path.at(0)), rng.uniform(4.5, 6.5)
    station = crossing - riding * rng.uniform(4.6, 5.8)
    ego.wait_for(
        stage.add(path, station, riding, bodies=[CYCLIST], blind=True), -0.4, path.at(crossing), -3.0
    )
    for _ in range(rng.randint(1, 3)):
        station += rng.uniform(4, 7)
        stage.add(path, station, riding * rng.uniform(1.0, 1.03), bodies=[CYCLIST], blind=True)
    fill_junction(stage, junction, [Side.LEFT, Side.RIGHT])


def red_light_runner(stage: Stage) -> None:
    """The ego has green, and a car from the side does not stop for its red."""
    rng = stage.rng
    junction = Junction(stage.atlas, rng, rng.choice(LANE_COUNTS))
    junction.add_lights(NUM_STEPS)
    speed, arrival = stage.cruising(junction.arms[Side.OWN].limit), rng.uniform(4.2, 5.4)
    side = rng.choice([Side.LEFT, Side.RIGHT])
    through = junction.connector(Side.OWN, Side.AHEAD)
    point = through.crossing(junction.connector(side, Side.AHEAD))
    _approach(stage, junction, Side.AHEAD, speed * arrival - through.station_of(point) - HALF_LENGTH, speed)
    path, running = junction.path(side, Side.AHEAD), rng.uniform(9, 14)
    stage.add(
        path, path.station_of(point) - running * (arrival + rng.uniform(-0.2, 0.2)), running, blind=True
    )
    fill_junction(stage, junction, [side, Side.OWN])


def turn_across_crosswalk(stage: Stage) -> None:
    """The ego turns on green, and people are crossing the street that it turns into."""
    rng = stage.rng
    turn = rng.choice([Side.RIGHT, Side.RIGHT, Side.LEFT])
    junction = Junction(stage.atlas, rng, (rng.choice([1, 2]), 1), rng.choice([None, Side((turn + 2) % 4)]))
    junction.add_lights(NUM_STEPS)
    turning, crosswalk = junction.connector(Side.OWN, turn), junction.arms[turn].crosswalk.reverse()
    walk = Path.line(crosswalk.points[0] - 2 * crosswalk.tangents[0], crosswalk.points[1])
    meeting = turning.stations[-1] - 2.5
    speed, arrival = rng.uniform(6.0, 7.5), rng.uniform(4.2, 5.2)
    ego = _approach(stage, junction, turn, 0.9 * speed * arrival - meeting, speed)
    for walker in cross_in_front(stage, walk, turning.at(meeting), arrival):
        ego.wait_for(walker, meeting - 3.5, turning.at(meeting), margin=1.2)
    fill_junction(stage, junction, [Side.AHEAD, Side.OWN])


def _approach(stage: Stage, junction: Junction, turn: int, distance: float, speed: float) -> Actor:
    """Add the ego, with its front `distance` from the stop line, and its followers."""
    route, arm = junction.path(Side.OWN, turn), junction.arms[Side.OWN]
    limit = min(arm.limit, junction.arms[turn].limit)
    ego = stage.ego(route, -distance - HALF_LENGTH, speed, max(speed, stage.cruising(limit)))
    ego.station = -distance - ego.body.length / 2
    obey(stage, ego, arm)
    trail(stage, ego, route, arm)
    return ego


def _approach_stop_sign(stage: Stage, junction: Junction, turn: int) -> Actor:
    distance = stage.rng.uniform(13, 16)  # the policy takes over well before the sign
    stage.goal = 2.5
    return _approach(stage, junction, turn, distance, slowing(distance, 10.0, stage.rng.uniform(1.8, 2.2)))


def _priority_car(
    stage: Stage, junction: Junction, side: int, lane: int, point: complex, time: float
) -> Actor:
    """Add a car that goes straight on and gets to `point` at `time`, one before it and one well after."""
    rng, path = stage.rng, junction.path(side, Side.AHEAD, lane)
    speed = stage.cruising(junction.arms[side].limit)
    car = stage.add(path, path.station_of(point) - speed * time, speed, blind=True)
    stage.add(path, car.after(rng.uniform(2.0, 3.0)), 1.03 * speed)
    stage.add(path, car.after(-rng.uniform(8.5, 10.0)), speed)
    return car
