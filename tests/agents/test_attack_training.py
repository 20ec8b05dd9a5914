"""Training with attacks on the learner."""

import json

import pytest
import torch
from stable_baselines3.common.logger import Logger

from olcl_gym.agents.training import Training, attacks, train
from olcl_gym.agents.training.reinforcement import ReinforcementTrainer
from olcl_gym.errors import SettingsError
from olcl_gym.scenarios import open_scenarios
from tests.eval.attack.samples import SCENES


@pytest.fixture(autouse=True)
def one_quick_round(monkeypatch):
    for name, value in {"ROUNDS": 2, "FIRST_ROUND": 1, "BUDGET": 16}.items():
        monkeypatch.setattr(attacks, name, value)


def test_the_finds_get_their_share_of_the_episodes_once_the_learner_is_attacked():
    # A network of zeros that does not learn keeps its speed, which is safe until it is attacked.
    still = {"n_steps": 8, "batch_size": 1024}
    training = Training("ppo", steps=256 * 200, attack=0.6, mode="nonreactive", hyperparameters=still)
    trainer = ReinforcementTrainer(training, open_scenarios(SCENES[:2]), "cpu")
    for weights in trainer.model.policy.action_net.parameters():
        torch.nn.init.zeros_(weights)
    trainer.model.train, drawn = lambda: None, {}

    def note():
        drawn[trainer.steps // 256] = [trainer.normalization.unwrapped.scenario_id(row) for row in range(256)]
        return True

    trainer.learn(Logger(None, []), note)
    assert set(drawn[100]) == {"leader", "beside"}
    variants = [name for name in drawn[200] if "+attack" in name]
    # Crashes end episodes early, so at any moment the variants are somewhat fewer than their share.
    assert 0.3 < len(variants) / 256 < 0.7


def test_a_run_with_attacks_is_saved_and_resumed_only_as_such(tmp_path):
    def run(steps, **changes):
        quick = {"envs": 4, "hyperparameters": {"learning_starts": 32, "batch_size": 8}}
        training = Training("sac", SCENES[:3], held_out=1, steps=steps, **quick, **changes)
        return train(training, tmp_path, resume=True, video=False, progress=False)

    assert run(48, attack=True).finished
    assert json.loads((tmp_path / "training.json").read_text())["settings"]["attack"] == 0.2
    with pytest.raises(SettingsError, match=r"attack was 0\.2, and is now None"):
        run(64)
    assert run(64, attack=True).steps == 64
