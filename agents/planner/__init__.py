"""The reference planner, written to be copied: plain torch on the scene view.

`features` turns the view into tokens, `network` turns those into plans, and `losses` judges the plans.
`sim_agent` drives the same network by drawing among its plans, with a route or with `wayfinding`.
"""
