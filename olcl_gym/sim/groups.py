"""Several agents in one scene. Each has a row of its own, in which the others are part of the traffic.

A row drives its agent's viewpoint, whose tracks are numbered with that agent first. In each step the rows
`publish` where their agents have moved, each group `compose`s one frame, and the rows `collect` it. The rows
of a group may be in different worlds, as when one policy drives the ego and another the traffic.
"""

import dataclasses

from olcl_gym.conventions import Array, Record
from olcl_gym.kernels.bundle import Bundle, array_field, bundle_at, integer_field
from olcl_gym.kernels.geometry import speed_of
from olcl_gym.kernels.jit import inline, kernel
from olcl_gym.kernels.memory import prefetch
from olcl_gym.kernels.records import STATE, record
from olcl_gym.sim.scene import Scene, logged_frame, scene_at
from olcl_gym.sim.traffic import is_off_log, may_appear, move_traffic, start_traffic
from olcl_gym.sim.types import DRIVER
from olcl_gym.sim.world import EMPTY, ENDED, IDM_TRAFFIC, RUNNING, STARTING, World, end_frame, scene_of

# A track is no agent, is being driven, stands where its episode ended, or has been taken out of the scene.
BACKGROUND, DRIVING, STOPPED, REMOVED = range(4)
ARRIVAL = 2.0  # m along the route from the log's last place, within which an agent has arrived
FAR_AWAY = 1e7  # m: a lead that has been removed is here, where no driver sees it

# One scene that is being driven. Its tracks are numbered as in the viewpoint of one agent, the lead.
GROUP = record(
    shared="i8",  # the addresses of the lead's scene
    mission="i8",
    start="i8",
    lead="i8",  # the lead's track in the scenario that the viewpoints were made from
    step="i8",  # from which its agents have moved
    length="i8",  # of its latest frame
    has_moved="?",  # some agent has published a step that is not yet composed
)

# One agent of a scene: the addresses of its viewpoint, and its track in the scenario.
AGENT = record(shared="i8", mission="i8", track="i8")

# The agent that one row drives.
SEAT = record(
    group="i4",
    track="i4",  # in the scenario that the viewpoints were made from
    place="i4",  # the same track, as the lead numbers it
    is_driving="?",  # its episode has not yet been seen to end
    has_arrived="?",
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class GroupStates(Bundle):
    """G groups, with room for scenes of up to T steps and N tracks."""

    traffic_kind: int = integer_field()  # who moves the background
    groups: Array = array_field(GROUP)  # (G,)
    roles: Array = array_field("u1", 2)  # (G, N) BACKGROUND, DRIVING and so on
    agents: Array = array_field(STATE, 2)  # (G, N) each agent's latest state
    frames: Array = array_field(
        STATE, 3
    )  # (G, 2, 2 N) the latest two, by the step's parity, without the lead
    leads: Array = array_field(STATE, 2)  # (G, T) the lead's path, for a background that reacts
    drivers: Array = array_field(DRIVER, 2)  # (G, N) that background
    shown_at: Array = array_field("i4", 2)  # (G, N) the latest step at which a track was in the frame


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Seats(Bundle):
    """The agents of one world's B rows."""

    seats: Array = array_field(SEAT)  # (B,)
    states_address: Array = array_field("i8")  # (1,) of the `GroupStates`, which is replaced as it grows


_states_at, _seats_at = bundle_at(GroupStates), bundle_at(Seats)


@inline
def as_seen_by(track: int, agent: int) -> int:
    """The number of a scenario's track in an agent's viewpoint."""
    return 0 if track == agent else track + (track < agent)


@inline
def _in_scenario(number: int, agent: int) -> int:
    """The inverse of `as_seen_by`."""
    return agent if number == 0 else number - (number <= agent)


@kernel
def publish(world: World, address: int, first: int, end: int) -> int:
    """The stage after the egos have moved, which tells their groups where they are."""
    seats = _seats_at(address)
    states = _states_at(seats.states_address[0])
    for index in range(first, end):
        env, seat, ego = world.envs[index], seats.seats[index], world.ego[index]
        if env.status == RUNNING:
            group = states.groups[seat.group]
            group.step, group.has_moved = env.step, True
            states.agents[seat.group, seat.place] = ego[env.step + 1]
            states.agents[seat.group, seat.place].track = seat.place
            if seat.place == 0:
                states.leads[seat.group, env.step] = ego[env.step]
    return 0


@kernel
def compose_with_log(world: World, address: int, first: int, end: int) -> int:
    """The stage that writes the coming frame of groups `first` to `end`, whose background replays the log."""
    states = _states_at(address)
    for index in range(first, end):
        group, roles = states.groups[index], states.roles[index]
        if group.has_moved:
            scene, out = _lead_scene(world, group), states.frames[index, (group.step + 1) % 2]
            logged = logged_frame(scene, group.step + 1)
            prefetch(logged)
            length = _list_agents(scene, states, index, out)
            for place in range(len(logged)):
                out[length] = logged[place]
                length += roles[logged[place].track] == BACKGROUND
            group.length, group.has_moved = length, False
    return 0


@kernel
def compose_with_traffic(world: World, address: int, first: int, end: int) -> int:
    """The same stage for a background that reacts to every agent, as it does to a single ego."""
    states = _states_at(address)
    for index in range(first, end):
        group = states.groups[index]
        if not group.has_moved:
            continue
        scene, step, drivers = _lead_scene(world, group), group.step, states.drivers[index]
        frame, out = states.frames[index, step % 2][: group.length], states.frames[index, (step + 1) % 2]
        if step == scene.start:
            start_traffic(scene, drivers)
            frame = logged_frame(scene, step)
            states.shown_at[index][:] = -1
        _note_frame(scene, states, index, frame)
        agents = _list_agents(scene, states, index, out)
        _place_lead(states, index)
        plain = states.traffic_kind == IDM_TRAFFIC
        moved = move_traffic(scene, drivers, plain, step, states.leads[index], frame, out[agents:])
        group.length, group.has_moved = _keep_background(scene, states, index, out, agents, moved), False
    return 0


@inline
def _lead_scene(world: World, group: Record) -> Scene:
    return scene_at((group.shared, group.mission, world.scratch_address, group.start))


@inline
def _list_agents(scene: Scene, states: GroupStates, index: int, out: Array) -> int:
    """Write the agents that are in the scene, apart from the lead, and return how many there are."""
    roles, count = states.roles[index], 0
    for track in range(1, len(scene.state_at)):
        if roles[track] == DRIVING or roles[track] == STOPPED:
            out[count] = states.agents[index, track]
            count += 1
    return count


@inline
def _note_frame(scene: Scene, states: GroupStates, index: int, frame: Array) -> None:
    """Note who is in the present frame, and which agents are so far off their logs that others must react."""
    step = states.groups[index].step
    for place in range(len(frame)):
        state = frame[place]
        states.shown_at[index, state.track] = step
        if states.roles[index, state.track] != BACKGROUND:
            driver, at = states.drivers[index, state.track], scene.state_at[state.track, step]
            logged = scene.states[at]
            driver.disturbs = at < 0 or is_off_log(state, logged.x, logged.y, speed_of(logged))
            # The traffic model moves an agent as well, which is then dropped. It must not count as delayed.
            driver.delayed, driver.seen = False, step


@inline
def _place_lead(states: GroupStates, index: int) -> None:
    step, role, path = states.groups[index].step, states.roles[index, 0], states.leads[index]
    path[step + 1] = states.agents[index, 0]
    if role == REMOVED:
        path[step + 1].x = FAR_AWAY
    if role != DRIVING:
        path[step] = path[step + 1]


@inline
def _keep_background(
    scene: Scene, states: GroupStates, index: int, out: Array, agents: int, moved: int
) -> int:
    """Close up the `moved` objects that follow the agents in `out`, and return the frame's length.

    The traffic model's copies of the agents are dropped, and so is whoever would appear inside an agent.
    """
    step, drivers, length = states.groups[index].step, states.drivers[index], agents
    for place in range(agents, agents + moved):
        state = out[place]
        is_kept = states.roles[index, state.track] == BACKGROUND
        if is_kept and states.shown_at[index, state.track] != step:
            for agent in range(agents):
                is_kept &= may_appear(scene, state, out[agent], drivers[out[agent].track].disturbs, out[:0])
            drivers[state.track].seen = step + 1 if is_kept else -1
        out[length] = state
        length += is_kept
    return length


@kernel
def collect(world: World, address: int, first: int, end: int) -> int:
    """The stage before judging, which gives each row its group's frame without its own agent."""
    seats = _seats_at(address)
    states = _states_at(seats.states_address[0])
    for index in range(first, end):
        env, seat = world.envs[index], seats.seats[index]
        if index + 1 < end and world.envs[index + 1].status == RUNNING:
            _prefetch_frames(world, states, index + 1, seats.seats[index + 1].group)
        if env.status != RUNNING:
            continue
        # Nothing reads the frame before, so this one takes its place in the processor's cache.
        group, start, length = states.groups[seat.group], env.frame_end if world.records else 0, 0
        frame, out = states.frames[seat.group, (env.step + 1) % 2], world.traffic[index][start:]
        if seat.place != 0 and states.roles[seat.group, 0] != REMOVED:
            out[0] = states.agents[seat.group, 0]
            out[0].track, length = as_seen_by(group.lead, seat.track), 1
        for place in range(group.length):
            if frame[place].track != seat.place:
                out[length] = frame[place]
                out[length].track = as_seen_by(_in_scenario(frame[place].track, group.lead), seat.track)
                length += 1
        end_frame(world, index, start, length)
    return 0


@inline
def _prefetch_frames(world: World, states: GroupStates, index: int, group: int) -> None:
    env, length = world.envs[index], states.groups[group].length
    prefetch(states.frames[group, (env.step + 1) % 2][:length])
    prefetch(world.traffic[index][env.frame_end if world.records else 0 :][:length])


@kernel
def end_on_arrival(world: World, address: int, first: int, end: int) -> int:
    """The stage after judging that ends the episodes of agents who have got as far as their logs."""
    seats, ended = _seats_at(address), 0
    for index in range(first, end):
        env, events = world.envs[index], world.events[index]
        if env.status == RUNNING and env.step > env.start and not events.off_route:
            scene = scene_of(world, index)
            if events.reached >= scene.log_arcs[scene.log_end] - ARRIVAL:
                env.status, world.terminated[index], seats.seats[index].has_arrived = ENDED, True, True
                ended += 1
    return ended


@kernel
def retire(world: World, seats: Seats, stops_failed: bool, stops_arrived: bool) -> None:
    """Take the agents whose episodes have ended out of their scenes, or leave them standing there."""
    states = _states_at(seats.states_address[0])
    for index in range(len(world.envs)):
        seat = seats.seats[index]
        if seat.is_driving and world.envs[index].status == ENDED:
            stays = world.terminated[index] and (stops_arrived if seat.has_arrived else stops_failed)
            states.roles[seat.group, seat.place], seat.is_driving = STOPPED if stays else REMOVED, False
            agent = states.agents[seat.group, seat.place]
            agent.vx = agent.vy = 0.0


@kernel
def vacate(world: World, seats: Array, rows: Array) -> None:
    """Empty some rows, and clear what their last step reported."""
    for index in rows:
        env = world.envs[index]
        env.status, env.step, seats[index].is_driving = (
            EMPTY,
            env.start,
            False,
        )  # at its start, a row earns nothing
        world.rewards[index], world.terminated[index], world.truncated[index] = 0.0, False, False
        world.flags[:, index] = 0.0


@kernel
def open_group(states: GroupStates, index: int, agents: Array, lead: int, start: int, seats: Array) -> None:
    """Start a scene in a group, and write the seats of its `agents`, (A,) `AGENT`, of which `lead` is one."""
    group, roles = states.groups[index], states.roles[index]
    group.shared, group.mission, group.lead = agents[lead].shared, agents[lead].mission, agents[lead].track
    group.start, group.has_moved, roles[:] = start, False, BACKGROUND
    for number in range(len(agents)):
        seat, track = seats[number], agents[number].track
        seat.group, seat.track, seat.place = index, track, as_seen_by(track, group.lead)
        seat.is_driving, seat.has_arrived, roles[seat.place] = True, False, DRIVING


@kernel
def load_agents(world: World, rows: Array, agents: Array, start: int, seed: int) -> None:
    """Point each of these rows at an agent's viewpoint, to start at the next step. Seeds count up."""
    for number in range(len(rows)):
        env, agent = world.envs[rows[number]], agents[number]
        env.shared, env.mission, env.start = agent.shared, agent.mission, start
        env.status, env.seed, env.start_offset[:] = STARTING, seed + number, 0.0
