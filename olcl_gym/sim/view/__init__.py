"""The planner's view: a map and a route prepared for it, and the stage that fills its arrays."""
