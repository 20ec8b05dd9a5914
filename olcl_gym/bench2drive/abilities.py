"""Which of Bench2Drive's five abilities each scenario type tests."""

_MERGING_AT_JUNCTIONS = {
    "CrossingBicycleFlow",
    "EnterActorFlow",
    "NonSignalizedJunctionLeftTurn",
    "NonSignalizedJunctionLeftTurnEnterFlow",
    "NonSignalizedJunctionRightTurn",
    "SignalizedJunctionLeftTurn",
    "SignalizedJunctionLeftTurnEnterFlow",
    "SignalizedJunctionRightTurn",
}
_BRAKING_AT_JUNCTIONS = {
    "BlockedIntersection",
    "OppositeVehicleRunningRedLight",
    "OppositeVehicleTakingPriority",
    "PedestrianCrossing",
    "VehicleTurningRoute",
    "VehicleTurningRoutePedestrian",
}

ABILITIES: dict[str, set[str]] = {
    "merging": {
        *_MERGING_AT_JUNCTIONS,
        "HighwayCutIn",
        "HighwayExit",
        "InterurbanActorFlow",
        "InterurbanAdvancedActorFlow",
        "MergerIntoSlowTraffic",
        "MergerIntoSlowTrafficV2",
        "ParkingExit",
        "SequentialLaneChange",
    },
    "overtaking": {
        "Accident",
        "AccidentTwoWays",
        "ConstructionObstacle",
        "ConstructionObstacleTwoWays",
        "HazardAtSideLane",
        "HazardAtSideLaneTwoWays",
        "ParkedObstacle",
        "ParkedObstacleTwoWays",
        "VehicleOpensDoorTwoWays",
    },
    "emergency_brake": {
        *_BRAKING_AT_JUNCTIONS,
        "ControlLoss",
        "DynamicObjectCrossing",
        "HardBreakRoute",
        "ParkingCrossingPedestrian",
        "ParkingCutIn",
        "StaticCutIn",
    },
    "give_way": {"InvadingTurn", "YieldToEmergencyVehicle"},
    "traffic_signs": {
        *_MERGING_AT_JUNCTIONS,
        *_BRAKING_AT_JUNCTIONS,
        "T_Junction",
        "VanillaNonSignalizedTurn",
        "VanillaNonSignalizedTurnEncounterStopsign",
        "VanillaSignalizedTurnEncounterGreenLight",
        "VanillaSignalizedTurnEncounterRedLight",
    },
}


def abilities_of(scenario_type: str) -> tuple[str, ...]:
    """The abilities that a scenario type counts towards: none, one or two."""
    return tuple(ability for ability, types in ABILITIES.items() if scenario_type in types)
