"""The Waymax backend beside Waymax's own loops, on the real set. Without Waymax it yields nothing."""

import sys

import numpy as np

import olcl_gym
from benchmarks.envs import env_timer
from benchmarks.harness import Result, real_scenarios, seconds
from olcl_gym.waymax_state.installation import WaymaxUnavailableError, load_waymax

BATCH = 32
ROUNDS = 5
STOCK_STEPS = 3  # in each round; padding makes every step and scene cost the same
OBJECTS, MAP_POINTS = 128, 20_000  # as Waymax's loader gives WOMD 1.1


def _simulator(reactive=False):
    from waymax import agents, config, dynamics, env

    actors = [agents.IDMRoutePolicy()] * reactive
    model = dynamics.InvertibleBicycleModel()
    return env.PlanningAgentEnvironment(model, config.EnvironmentConfig(), actors, [None] * len(actors))


def _states(count):
    from olcl_gym.backends.waymax import to_state

    return [to_state(scenario, OBJECTS, MAP_POINTS, 16, 800) for scenario in real_scenarios()[:count]]


def _coast(*shape):
    from waymax import datatypes

    return datatypes.Action(data=np.zeros((*shape, 2), np.float32), valid=np.ones((*shape, 1), bool))


def stock_rate(reactive):
    """Steps a second of one jitted call of Waymax's step, observation and default metrics."""
    import jax
    from waymax import datatypes

    simulator = _simulator(reactive)

    @jax.jit
    def step(state, action):
        state = simulator.step(state, action)
        return state, datatypes.sdc_observation_from_state(state), simulator.metrics(state)

    starts = [jax.jit(simulator.reset)(state.replace(sdc_paths=None)) for state in _states(STOCK_STEPS)]
    return STOCK_STEPS / seconds(
        lambda: jax.block_until_ready([step(start, _coast()) for start in starts]), 3
    )


def bare_rate():
    """Steps a second of Waymax's step alone on whole scenes: vmapped, with the state donated and no map."""
    import jax

    simulator, action = _simulator(), jax.device_put(_coast(BATCH))
    states = [state.replace(roadgraph_points=None, sdc_paths=None) for state in _states(BATCH)]
    batch = jax.device_put(jax.tree.map(lambda *parts: np.stack(parts), *states))
    reset, step = jax.jit(jax.vmap(simulator.reset)), jax.jit(jax.vmap(simulator.step), donate_argnums=0)

    def episode():
        state = reset(batch)
        for _ in range(80):
            state = step(state, action)
        jax.block_until_ready(state)

    return BATCH * 80 / seconds(episode)


def traffic_results(traffic):
    """How far traffic strays from its log, and how often it hits an ego that follows its own."""
    episodes = olcl_gym.evaluate(
        "log_replay",
        real_scenarios(),
        modes=["reactive"],
        backend="waymax",
        traffic=traffic,
        progress=False,
        metrics=["collision", "traffic_ade"],
    ).episodes
    yield Result(f"Waymax, {traffic} traffic: distance from its log", episodes["traffic_ade"].mean(), "m")
    yield Result(
        f"Waymax, {traffic} traffic: hits on the logged ego", 100 * episodes["collision"].mean(), "%"
    )


def run():
    try:
        load_waymax()
    except WaymaxUnavailableError as error:
        print(f"Skipped: {error}", file=sys.stderr)
        return
    bare = bare_rate()
    yield Result(f"Waymax's bare step, batch {BATCH}", bare, "steps/s")
    for mode in "nonreactive", "reactive":
        stock = stock_rate(mode == "reactive")
        yield Result(f"Waymax's stock loop, {mode}", stock, "steps/s")
        for num_envs in BATCH, None:
            timer = env_timer(num_envs, backend="waymax", mode=mode)
            rate = max(timer() for _ in range(ROUNDS))
            name = f"Waymax-v0, {mode}, " + (f"batch {num_envs}" if num_envs else "one env")
            target = 2000 if num_envs and mode == "nonreactive" else None
            yield Result(name, rate, "steps/s")
            yield Result(name, rate / stock, "× stock loop", at_least=target)
            yield Result(name, rate / bare, "× bare step")
    yield from traffic_results("faithful")


if __name__ == "__main__":
    # Stock traffic takes minutes, so only `python -m benchmarks.waymax` measures it.
    for result in (*run(), *traffic_results("stock")):
        print(f"{result.name}: {result.value:,.2f} {result.unit}")
