"""What the tests of this folder do again and again."""

import time

from olcl_gym.agents.leaderboard import AgentSettings
from tests.backends.bench2drive import town


def route_agent(config="", **settings):
    return AgentSettings(town.DOUBLES / "route_agent.py", config, **{"plan": ["state.plan"], **settings})


def drive(env, policy, scenario=None):
    """Run an episode, and return its last info with `terminated` and `steps`."""
    observation, _ = env.reset(options=scenario and {"scenario": scenario})
    for steps in range(1, 5000):
        action = policy(observation) if callable(policy) else policy.predict(observation)[0]
        observation, _, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            return info | {"terminated": terminated, "steps": steps}
    raise AssertionError("the episode never ended")


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def kill(word):
    """Kill the one process of our own, other than a shell, whose command holds `word`."""
    (process,) = (each for each in town.descendants(word) if each.name() != "sh")
    process.kill()
