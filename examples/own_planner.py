"""Your own torch planner, from data set to report: `python own_planner.py [BATCHES] [TRAINING] [TEST]`.

TRAINING and TEST are any scenarios, such as two packed stores. By default they are built-in scenes.
"""

import itertools
import sys

import torch
from torch import nn

import olcl_gym
from olcl_gym.agents.training import demonstrations

POSES, SECONDS_APART = 8, 0.5


class Planner(nn.Module):
    """A small transformer over the ego and the nearest road users. It returns a plan of poses."""

    # What it needs of the env. The demonstrations and the evaluation both read this.
    env_settings = {  # noqa: RUF012
        "observation": olcl_gym.SceneObservation(
            history=0, objects=8, lanes=0, edges=0, lines=0, crosswalks=0, route_points=16, route_spacing=3.0
        ),
        "action": "trajectory",
        "plan_steps": POSES,
        "plan_dt": SECONDS_APART,
    }

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.ego = nn.Sequential(nn.Linear(1 + 16 * 4, width), nn.ReLU(), nn.Linear(width, width))
        self.objects = nn.Sequential(nn.Linear(6, width), nn.ReLU(), nn.Linear(width, width))
        self.encoder = nn.TransformerEncoderLayer(width, 2, 2 * width, 0.0, batch_first=True, norm_first=True)
        self.head = nn.Linear(width, POSES * 3)

    def forward(self, view: dict[str, torch.Tensor]) -> torch.Tensor:
        """(B, POSES, 3) x, y and heading in the ego's frame. The view is unscaled, so this scales it."""
        speed, route = view["ego"][:, :1], view["route"] / torch.tensor([30, 3, 1, 0.3])
        ego = self.ego(torch.cat([speed / 10, route.flatten(1)], dim=1))
        objects = self.objects(view["objects"][:, :, -1] / torch.tensor([20, 5, 1, 1, 10, 10]))
        absent = nn.functional.pad(~view["objects_mask"][:, :, -1], (1, 0))
        encoded = self.encoder(torch.cat([ego[:, None], objects], dim=1), src_key_padding_mask=absent)
        # It learns the difference from going straight on, which grows with time.
        times = SECONDS_APART * torch.arange(1, POSES + 1)
        straight_on = nn.functional.pad((speed * times)[..., None], (0, 2))
        units = torch.stack([times**2 / 2, times**2 / 2, times / 5], dim=1)
        return straight_on + units * self.head(encoded[:, 0]).view(-1, POSES, 3)


def train(scenarios: str, batches: int) -> Planner:
    """Imitate the log, and the way back to it from two shifted copies of every step."""
    torch.manual_seed(0)
    planner = Planner()
    optimizer = torch.optim.AdamW(planner.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=batches)
    data = demonstrations(scenarios, perturbed=2, stream=True, batch_size=128, **planner.env_settings)
    loader = torch.utils.data.DataLoader(data, batch_size=None)  # add num_workers=N on a large machine
    passes = itertools.chain.from_iterable(itertools.repeat(loader))
    for batch in itertools.islice(passes, batches):
        errors = (planner(batch["observation"]) - batch["action"]).abs().sum(dim=-1)
        # The mask leaves out poses beyond the log's end. Early poses weigh most, since they are driven.
        loss = (errors * batch["action_mask"] / torch.arange(1, POSES + 1)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return planner


if __name__ == "__main__":
    defaults = ["5000", "builtin:train:500", "builtin:test:50"]
    batches, training, test = [*sys.argv[1:], *defaults[len(sys.argv) - 1 :]]
    planner = train(training, int(batches))
    results = olcl_gym.evaluate({"mine": planner, "idm": "idm"}, test, out="runs/own-planner", overwrite=True)
    print(results.episodes.groupby(["policy", "mode"])[["ade", "failure", "progress"]].mean().round(2))
    print("The report is runs/own-planner/report.html")
