"""The colours of a picture, as red, green and blue from 0 to 255."""

Colour = tuple[float, float, float]


def _rgb(code: str) -> Colour:
    red, green, blue = bytes.fromhex(code)
    return float(red), float(green), float(blue)


GROUND, PAVEMENT, ROAD, KERB = map(_rgb, ("12161d", "1b212a", "2d3440", "76808f"))
LANE, BIKE_LANE, ROUTE = map(_rgb, ("3a4351", "35524a", "2b4766"))
WHITE_PAINT, YELLOW_PAINT, ZEBRA = map(_rgb, ("a9b1bd", "c2a24a", "687180"))

EGO, GHOST, PLAN, CANDIDATE = map(_rgb, ("38bdf8", "f1f5f9", "5eead4", "3f9d92"))
VEHICLE, REACTING, PEDESTRIAN, CYCLIST, OBSTACLE = map(
    _rgb, ("97a3b6", "e9c46a", "f9a8d4", "b79cff", "fb923c")
)
AGENT, SHADOW = map(_rgb, ("4f8ff7", "0b0e13"))

RED, AMBER, GREEN = map(_rgb, ("f4434f", "fbbf24", "3ddc84"))
TEXT, FAINT_TEXT, PANEL = map(_rgb, ("f1f5f9", "9aa6b8", "0b0e13"))
