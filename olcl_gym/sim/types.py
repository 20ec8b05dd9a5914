"""The records that kernels share."""

from olcl_gym.kernels.records import record

# A straight piece of a road edge, a lane or a crosswalk.
SEGMENT = record(
    x0="f4",  # m
    y0="f4",
    x1="f4",
    y1="f4",
    z0="f4",
    z1="f4",
    feature="i4",  # index into the scenario's road map
)

NEARBY = 64  # segments that a cell lists

# A square of the map at one height, with the segments of one layer that are nearest to its centre.
# They are copied in as columns, so that a query is a few vector instructions on adjacent memory.
CELL = record(
    key="i8",
    ground="f4",  # m, height of the nearest segment
    reach="f4",  # m from the centre: every segment nearer than this is listed
    count="i4",  # how many are listed. The rest of each column is far away
    in_sight="i4",  # how many of those an observation shows
    padding=("u1", 40),  # to a cache line, so that columns start on one
    x0=("f4", NEARBY),  # m, nearest first
    y0=("f4", NEARBY),
    dx=("f4", NEARBY),  # m from the start to the end
    dy=("f4", NEARBY),
    segments=("i4", NEARBY),  # indices into the scene's
)

# The route, sampled every metre, so that an index is also a distance along it.
ROUTE_POINT = record(
    x="f4",  # m
    y="f4",
    z="f4",
    cos="f4",  # of the direction to the next point
    sin="f4",
    speed_limit="f4",  # m/s, NaN where unknown
)

# A line on the route where a light or a stop sign applies.
STOP = record(
    arc="f4",  # m along the route
    light="i4",  # index into the scenario's lights, or -1 for a stop sign
    turn="i1",  # the route turns here: 1 to the left, -1 to the right, or 0
)

# The stop line of one lane, on the route or not, in the order of the map.
STOP_LINE = record(
    x="f4",  # m: where it crosses the lane's centre
    y="f4",
    z="f4",
    cos="f4",  # of the lane's direction
    sin="f4",
    light="i2",  # index into the scenario's lights, or -1 for a stop sign
    excused_from="i2",  # the steps at which the logged ego shows that its light may be crossed
    excused_to="i2",
    on_route="?",  # it is one of the route's stops
    turn_on_red="?",  # the route turns towards the kerb here, which a plain red light allows
)

CONTACTS_KEPT = 32

# What has happened to one ego, as of its latest step.
EVENTS = record(
    collision="?",  # the ego has touched something in this step
    at_fault_collision="?",  # ... and was at fault when they first touched
    offroad="?",  # a corner is off the road now
    excused="?",  # ... since the start, and no deeper than the start or the log: the scene's fault
    failure="?",  # an at-fault collision, or off the road by the ego's own doing
    off_route="?",  # it has left the road that its route takes
    wrong_lane="?",  # it drives against a lane, where neither its route nor the log goes
    red_light="?",  # it ran a red light in this step
    stop_sign="?",  # it passed a sign in this step, without having stopped
    has_stopped="?",  # it has stopped for the route's next sign
    other="i4",  # the track that it touches, one at fault first, or -1
    offroad_depth="f4",  # m, negative on the road, NaN without road edges
    start_depth="f4",  # m, the same at the first step
    arc="f4",  # m along the route
    offset="f4",  # m to the left of the route
    reached="f4",  # the arc up to which it has followed the route
    advance="f4",  # m by which that grew in this step
    stood_x="f4",  # m: where it last stood still, or else started
    stood_y="f4",
    to_next_line="f4",  # m that it must still move before it can cross any stop line
    contact_count="i4",
    contacts=("i2", CONTACTS_KEPT),  # the latest tracks touched
    touched_at=("i2", CONTACTS_KEPT),  # the latest step of each contact
    blamed=("u1", CONTACTS_KEPT),  # 1 where that was the ego's fault
)

# One logged pose of a road user that can react, on the path that it keeps to.
WAYPOINT = record(
    x="f4",  # m
    y="f4",
    arc="f4",  # m along the path, never decreasing
    speed="f4",  # m/s
    state="i4",  # index into the scene's states
    step="i4",
    ahead="i4",  # the first waypoint a few metres on, or else the last: look-ahead strides by it
)

# One track's part in the traffic.
DRIVER = record(
    arc="f4",  # m along its path, while delayed
    speed="f4",  # m/s, while delayed
    desired_speed="f4",  # m/s, for plain IDM
    waypoint="i4",  # the last one passed, while delayed
    seen="i2",  # the latest step at which it was present
    delayed="?",  # it is off the log's timing
    disturbs="?",  # ... by enough that others must mind it
)
