import importlib
import json
import os
import signal

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

import olcl_gym
from olcl_gym.agents.adapters import as_policy
from olcl_gym.agents.networks import read_network
from olcl_gym.agents.sb3 import DriveCallback, DrivePolicy, DriveVecEnv
from olcl_gym.agents.splits import split
from olcl_gym.agents.training import Training, run, train
from olcl_gym.agents.training.reinforcement import ReinforcementTrainer
from olcl_gym.errors import OlclError, SettingsError
from olcl_gym.eval.cli import app
from olcl_gym.metrics import FAMILIES
from olcl_gym.scenarios import open_scenarios, pack_scenarios, viewpoints
from tests.eval.run.samples import files_in

QUICK = {
    "ppo": {"steps": 512, "envs": 4, "hyperparameters": {"batch_size": 64, "n_epochs": 1}},
    "sac": {"steps": 128, "envs": 4, "hyperparameters": {"learning_starts": 32, "batch_size": 8}},
    "dqn": {"steps": 128, "envs": 4, "hyperparameters": {"learning_starts": 32, "batch_size": 8}},
    "selfplay": {"steps": 512, "envs": 4, "hyperparameters": {"batch_size": 64, "n_epochs": 1}},
    "planner": {"steps": 256, "viewpoints": False, "hyperparameters": {"batch_size": 16, "width": 8}},
    "bc": {"steps": 512, "perturbed": 1, "hyperparameters": {"batch_size": 32, "width": 16}},
}


@pytest.fixture(autouse=True)
def two_checkpoints(monkeypatch):
    monkeypatch.setattr(run, "CHECKPOINT_COUNT", 2)


def quick(algorithm, scenes, out, resume=False, overwrite=False, device="auto", **changes):
    training = Training(algorithm, scenes, **{"held_out": 2, **QUICK[algorithm], **changes})
    return train(
        training, out, resume=resume, overwrite=overwrite, device=device, video=False, progress=False
    )


def weights(file):
    model = as_policy(file).wrapped
    return torch.nn.utils.parameters_to_vector((getattr(model, "policy", None) or model.module).parameters())


def interrupt_at(monkeypatch, step, number=signal.SIGINT):
    keep_going, sent = run._Run.keep_going, []

    def signalled(self):
        if self.trainer.steps >= step and not sent:
            sent.append(os.kill(os.getpid(), number))
        return keep_going(self)

    monkeypatch.setattr(run._Run, "keep_going", signalled)


@pytest.mark.parametrize(
    ("algorithm", "number"),
    [
        ("ppo", signal.SIGINT),
        ("sac", signal.SIGTERM),
        ("dqn", signal.SIGINT),
        ("bc", signal.SIGINT),
        ("planner", signal.SIGINT),
        ("selfplay", signal.SIGINT),
    ],
)
def test_an_interrupted_run_is_saved_resumed_and_evaluated(scenes, tmp_path, monkeypatch, algorithm, number):
    handler, steps = signal.getsignal(number), QUICK[algorithm]["steps"]
    interrupt_at(monkeypatch, steps // 4, number)
    stopped = quick(algorithm, scenes, tmp_path)
    assert (stopped.finished, stopped.steps) == (False, steps // 4) and signal.getsignal(number) == handler
    early = weights(stopped.model)

    done = quick(algorithm, scenes, tmp_path, resume=True)
    assert (done.finished, done.steps) == (True, steps) and not torch.equal(early, weights(done.model))
    assert [file.stem for file in (tmp_path / "checkpoints").iterdir()] == [str(steps // 2)]
    table = olcl_gym.evaluate({"new": tmp_path}, scenes[-2:], metrics="realism", progress=False).episodes
    for mode, means in done.results.items():
        assert table.query(f"policy == 'new' and mode == {mode!r}")["ade"].mean() == pytest.approx(
            means["ade"], rel=1e-3
        )


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [("dqn", {"observation": "dict"}), ("sac", {"observation": "bev"}), ("ppo", {"action": "discrete"})],
    ids=str,
)
def test_other_spaces_train_and_are_saved_with_the_model(scenes, tmp_path, algorithm, settings):
    trained = quick(algorithm, scenes, tmp_path, held_out=1, steps=40, **settings)
    assert trained.finished and settings.items() <= as_policy(trained.model).env_settings.items()


def test_resumed_cloning_ends_as_an_unbroken_run_does(scenes, tmp_path, monkeypatch):
    whole = quick("bc", scenes, tmp_path / "whole")
    interrupt_at(monkeypatch, 200)
    assert not quick("bc", scenes, tmp_path / "broken").finished
    assert torch.equal(
        weights(quick("bc", scenes, tmp_path / "broken", resume=True).model), weights(whole.model)
    )


@pytest.mark.parametrize("algorithm", ["ppo", "bc", "planner"])
def test_the_seed_decides_the_model(scenes, tmp_path, algorithm):
    runs = (
        quick(algorithm, scenes, tmp_path / str(index), seed=seed) for index, seed in enumerate((1, 1, 2))
    )
    first, again, other = (weights(each.model) for each in runs)
    assert torch.equal(first, again) and not torch.equal(first, other)


def test_ppo_learns_to_drive(tmp_path):
    trained = train(
        Training("ppo", "builtin:train:75", held_out=25, steps=100_000, envs=64),
        tmp_path,
        video=False,
        progress=False,
    )
    # Going straight on, as the untrained policy does, fails in over half of these scenes.
    assert trained.results["reactive"]["failure"] <= 0.3 and trained.results["reactive"]["progress"] >= 0.7


@pytest.mark.parametrize("action", ["trajectory", "control", "discrete"])
def test_cloning_beats_going_straight_on(scenes, tmp_path, action):
    training = Training(
        "bc", scenes, held_out=scenes, steps=25_000, action=action, hyperparameters={"batch_size": 128}
    )
    error = train(training, tmp_path, video=False, progress=False).results["open_loop"]["ade"]
    table = olcl_gym.evaluate(
        "constant_velocity", scenes, modes="open_loop", metrics="ade", progress=False
    ).episodes
    assert error < 0.5 * table.query("policy == 'constant_velocity'")["ade"].mean()


@pytest.mark.parametrize("action", ["control", "discrete"])
def test_ppo_starts_at_the_level_of_its_clone(scenes, tmp_path, action):
    clone = quick("bc", scenes, tmp_path / "clone", action=action, steps=4096)
    quick("ppo", scenes, tmp_path / "ppo", action=action, clone=tmp_path / "clone", steps=256)
    curve = EventAccumulator(str(tmp_path / "ppo" / "tensorboard")).Reload().Scalars("reactive/ade")
    assert (curve[0].step, curve[0].value) == (0, pytest.approx(clone.results["reactive"]["ade"], rel=1e-3))

    quick("bc", scenes, tmp_path / "clone", overwrite=True, action=action)
    with pytest.raises(SettingsError, match="the clone changed"):
        quick("ppo", scenes, tmp_path / "ppo", resume=True, action=action, clone=tmp_path / "clone")


@pytest.mark.parametrize("action", ["control", "discrete"])
def test_self_play_pays_for_acting_unlike_the_clone(scenes, tmp_path, action):
    clone = quick("bc", scenes, tmp_path, action=action).model

    def rewards(penalty, unlike):
        training = Training("selfplay", envs=32, action=action, clone=clone, clone_penalty=penalty)
        env = ReinforcementTrainer(training, open_scenarios(scenes), "cpu").model.get_env().venv
        outputs = read_network(clone)[0](torch.from_numpy(env.reset())).detach().numpy()
        if action == "control":
            return env.step(outputs + np.float32([0.2 * unlike, 0]))[1]
        return env.step(outputs.argmin(axis=1) if unlike else outputs.argmax(axis=1))[1]

    alike, unlike = (rewards(0, each) - rewards(0.5, each) for each in (False, True))
    assert (unlike > alike).all()
    if action == "control":
        np.testing.assert_allclose([alike, unlike], [[0] * 32, [0.1] * 32], atol=1e-5)


def test_a_clone_of_plans_cannot_start_ppo(scenes, tmp_path):
    with pytest.raises(SettingsError, match="olcl train bc --action control"):
        quick("ppo", scenes, tmp_path / "ppo", clone=quick("bc", scenes, tmp_path / "clone").model)


def test_only_the_same_run_is_resumed_and_only_on_request(scenes, tmp_path):
    pack_scenarios(scenes[:4], tmp_path / "scenes" / "a.olcl")
    folder, out = tmp_path / "scenes", tmp_path / "run"
    saved = weights(quick("bc", folder, out).model)
    with pytest.raises(SettingsError, match=r"already holds a run.*--resume"):
        quick("bc", folder, out)
    with pytest.raises(SettingsError, match=r"seed was 0, and is now 1.*--overwrite"):
        quick("bc", folder, out, resume=True, seed=1)
    assert torch.equal(weights(quick("bc", folder, out, resume=True).model), saved)
    assert quick("bc", folder, out, resume=True, steps=1024, device="cpu").steps == 1024
    pack_scenarios(scenes[4:], folder / "b.olcl")
    with pytest.raises(SettingsError, match="the scenarios changed"):
        quick("bc", folder, out, resume=True, steps=2048)


def test_a_changed_reward_function_is_refused(scenes, tmp_path, monkeypatch):
    def paying(weight):
        return lambda progress: {"progress": weight * progress}

    def train_for(reward):
        return quick("dqn", scenes, tmp_path / "run", resume=True, steps=8, reward=reward)

    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "reward_helper.py").write_text("LIMIT = 1")
    importlib.import_module("reward_helper")
    assert train_for(paying(1)).finished and train_for(paying(1)).finished
    with pytest.raises(SettingsError, match="the reward function changed"):
        train_for(paying(2))
    (tmp_path / "reward_helper.py").write_text("LIMIT = 2")
    with pytest.raises(SettingsError, match=r"reward_helper\.py changed"):
        train_for(paying(1))


def test_a_folder_is_never_harmed_by_mistake(scenes, tmp_path):
    quick("bc", scenes, tmp_path)
    mine = {"notes.txt", "checkpoints/best.pt", "checkpoints/256_best.pt", "tensorboard/notes.txt"}
    for name in mine:
        (tmp_path / name).write_text("mine")
    before = files_in(tmp_path)
    with pytest.raises(SettingsError, match="Unknown ppo hyperparameter 'speed'"):
        quick("ppo", scenes, tmp_path, overwrite=True, hyperparameters={"speed": 1})
    with pytest.raises(SettingsError, match="must return a dict"):
        quick("ppo", scenes, tmp_path, overwrite=True, reward=lambda progress: progress)
    assert files_in(tmp_path) == before

    quick("ppo", scenes, tmp_path, overwrite=True)
    assert before.keys() & files_in(tmp_path).keys() == mine | {"training.json"}
    (tmp_path / "training.json").unlink()
    with pytest.raises(SettingsError, match="no training folder"):
        quick("ppo", scenes, tmp_path, overwrite=True)


def test_held_out_scenes_are_not_trained_on(scenes):
    ids = [scenario.id for scenario in scenes]
    assert [[each.id for each in side] for side in split(scenes, 2)] == [ids[:4], ids[4:]]
    assert [[each.id for each in side] for side in split(scenes, None, limit=3)] == [ids[:3], ids[5:]]
    trained, others = split("builtin:train", None)
    assert (len(trained), trained[0].id[:7], others[0].id[:6]) == (2000, "train-0", "test-1")


def test_no_viewpoint_of_a_held_out_scene_is_trained_on(scenes):
    every = viewpoints(scenes)
    trained, others = split(every, 1)
    assert [each.id for each in trained] == [each.id for each in every if each.parent != others[0].parent]
    assert len(trained) < len(every) - 1


def test_the_command_trains_and_says_what_to_do_next(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = "train ppo --scenarios builtin:train:3 --steps 1e2 --envs 2 --set batch_size=32 --no-video"
    done = CliRunner().invoke(app, [*command.split(), "--reward", "progress=10, failure=-1"])
    assert done.exit_code == 0 and "olcl eval --policy runs/ppo-0/model.zip" in done.output
    settings = json.loads((tmp_path / "runs/ppo-0/training.json").read_text())["settings"]
    assert (settings["reward"], settings["steps"]) == ({"progress": 10, "failure": -1}, 100)
    assert PPO.load("runs/ppo-0/model").batch_size == 32


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a2c", "ppo, sac, dqn, bc"),
        ("dqn --action control", "dqn action 'control'. Choose from: discrete"),
        ("bc --reward carl", "bc has no use for reward"),
        ("bc --no-history", "bc has no use for history"),
        ("bc --attack", "bc has no use for attack"),
        ("ppo --attack-share 1", "a share from 0 to under 1"),
        ("sac --clone somewhere", "sac has no use for clone"),
        ("selfplay --clone-penalty 0.1", "needs a clone"),
        ("ppo --clone nowhere", "There is no model nowhere"),
        ("planner --closed-loop 1", "closed_loop is a share"),
        ("planner --set candidates=0", "candidates must be"),
        ("planner --set plan_steps=2", "plan_steps must be"),
        ("planner --set state_dropout=2", "state_dropout is a share"),
        ("planner --observation vector", "Choose from: scene"),
        ("bc --observation bev", "bc observation"),
        ("bc --set batch_size=big", "batch_size must be a number"),
        ("bc --device gpu", "cannot use the device 'gpu'"),
        ("ppo --device cuda:99", "cannot use the device"),
        ("ppo --mode open_loop", "nonreactive, reactive"),
        ("ppo --reward colision=-1", "Unknown metric"),
        ("ppo --set batch_size=1", "PPO refuses"),
        ("ppo --set gamma=high", "gamma"),
        ("ppo --set n_epochs=many", "n_epochs"),
        ("ppo --scenarios builtin:test:4 --held-out 4", "Cannot hold out 4 of 4"),
        ("ppo --scenarios nowhere", "nowhere"),
    ],
)
def test_a_mistake_is_explained_before_anything_is_written(tmp_path, arguments, message):
    error = CliRunner().invoke(app, ["train", *arguments.split(), "--out", str(tmp_path / "run")]).exception
    assert isinstance(error, OlclError) and message in str(error) and not (tmp_path / "run").exists()


def test_tensorboard_gets_the_families_both_loops_their_gap_and_a_video(scenes, tmp_path):
    def learn(callback, log=None):
        env = DriveVecEnv(8, scenes[:4], metrics=FAMILIES)
        return PPO(DrivePolicy, env, n_steps=32, n_epochs=1, seed=0, tensorboard_log=log).learn(768, callback)

    callback = DriveCallback(scenes[4:], every=500)
    model = learn(callback, tmp_path)
    events = EventAccumulator(str(tmp_path / "PPO_1")).Reload()
    curves = {
        tag: {event.step: event.value for event in events.Scalars(tag)} for tag in events.Tags()["scalars"]
    }
    for group in "training", "open_loop", "reactive":
        assert {f"{group}/{name}" for name in ("failure", "jerk", "progress", "ade")} <= curves.keys()
    assert (
        list(curves["gap/ade"]) == [image.step for image in events.Images("held_out/rollout")] == [504, 768]
    )
    assert events.Images("held_out/rollout")[0].encoded_image_string.startswith(b"GIF")

    table = olcl_gym.evaluate(model, scenes[4:], metrics="ade", progress=False).episodes
    errors = table[table["policy"] == "PPO"].groupby("mode")["ade"].mean()
    assert curves["gap/ade"][768] == pytest.approx(errors["reactive"] - errors["open_loop"], rel=1e-3)
    # Evaluating leaves training as it would have been.
    assert np.array_equal(model.policy.parameters_to_vector(), learn(None).policy.parameters_to_vector())
