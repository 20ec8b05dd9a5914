"""The records that the step's kernels share."""

from olcl_gym.kernels.nearest import LANES
from olcl_gym.kernels.records import record

NEARBY = 64  # segments that a cell lists

# A square of the map at one height, with the segments of one layer that are nearest to its centre.
# They are copied in as columns, so that a query is a few vector instructions on adjacent memory.
CELL = record(
    key="i8",  # its layer, column, row and level
    map_key="i8",  # of the scene whose map it lists
    ground="f4",  # m, height of the nearest segment
    reach="f4",  # m from the centre: every segment nearer than this is listed
    count="i4",  # how many are listed. The rest of each column is far away
    in_sight="i4",  # how many of those an observation shows
    map_size="i8",  # that map's segments, so that even a forged key yields no index beyond them
    padding=("u1", 24),  # to a cache line, so that columns start on one
    x0=("f4", NEARBY),  # m, nearest first
    y0=("f4", NEARBY),
    dx=("f4", NEARBY),  # m from the start to the end
    dy=("f4", NEARBY),
    segments=("i4", NEARBY),  # indices into the scene's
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
    other_kind="i4",  # its ObjectKind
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


# Up to LANES objects of a frame as one ego sees them, in columns, so that one instruction tests many.
# The columns are in the order of the words of a STATE.
_COLUMN = "f4", LANES
CROWD = record(
    forward=_COLUMN,  # m from the ego's centre
    left=_COLUMN,
    rise=_COLUMN,
    heading=_COLUMN,  # rad, in the map's frame
    cos=_COLUMN,  # of the heading, less the ego's
    sin=_COLUMN,
    vx=_COLUMN,  # m/s over the ground, along the ego's heading and to its left
    vy=_COLUMN,
    length=_COLUMN,  # m
    width=_COLUMN,
    height=_COLUMN,
    kind=("i4", LANES),  # ObjectKind
    present="i8",  # a bit for each lane that holds an object
    near_way="i8",  # a bit for each that may be in the ego's way, once `mark_near_way` has run
    padding=("u1", 48),  # to a cache line
)
