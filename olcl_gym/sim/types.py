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
    turns_right="?",  # the route turns right here, which a plain red light allows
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
