"""The two ends of each task's scale: random actions, and the best known control.

A planner is given the true dynamics and the protocol's final episodes. Its actions are stored, and
scored by replaying them through the env, so no planner's own estimate reaches the board.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from noc_gym.experiments.evaluation import Episodes, Evaluator
from noc_gym.experiments.storage import replacing
from noc_gym.formats import require_format
from noc_gym.leaderboard.protocol import Protocol
from noc_gym.names import unknown

FORMAT = 1
PLANNERS = {  # env id: module, method
    "MuscleArm29-v0": ("arm", "trajectory optimisation"),
    "ObstaclePoint-v0": ("point", "dynamic programming"),
    "LunarModule-v0": ("lander", "trajectory optimisation"),
}

Planner = Callable[[Evaluator, int], np.ndarray]
"""Maps a batch of envs and its seed to actions of shape (steps, episodes, m)."""


@dataclass(frozen=True)
class References:
    """A task's scores on the protocol's final episodes."""

    method: str
    best: Episodes
    random: Episodes

    def gap(self, mean_return: float) -> float:
        """Return how much less than the best known a return is."""
        return self.best.mean_return - mean_return

    def score(self, mean_return: float) -> float:
        """Return it on the scale where random actions score 0 and the best known control 1."""
        return 1 - self.gap(mean_return) / self.gap(self.random.mean_return)

    def summary(self) -> dict[str, Any]:
        """Return the figures as plain data."""
        played = {"best": self.best, "random": self.random}
        return {"method": self.method} | {
            name: {"mean_return": each.mean_return, "success": each.success}
            for name, each in played.items()
        }


def write_plan(protocol: Protocol, env_id: str, folder: Path) -> Path:
    """Plan the task's final episodes, and store the actions in `folder`."""
    if env_id not in PLANNERS:
        raise unknown("task with a planner", env_id, PLANNERS)
    planner: Planner = resolve_name(f"{__name__}.{PLANNERS[env_id][0]}:plan")
    with protocol.evaluator(env_id) as evaluator:
        actions = planner(evaluator, protocol.final_seed)
    path = folder / f"{env_id}.npz"
    with replacing(path) as scratch:
        np.savez_compressed(
            scratch, format=FORMAT, episodes=_episodes(protocol, env_id), actions=actions
        )
    return path


def load_references(protocol: Protocol, folder: Path) -> dict[str, References]:
    """Replay the plans in `folder`. A task with no plan has no references."""
    paths = {env_id: folder / f"{env_id}.npz" for env_id in protocol.tasks if env_id in PLANNERS}
    return {key: load_plan(protocol, key, path) for key, path in paths.items() if path.exists()}


def load_plan(protocol: Protocol, env_id: str, path: Path) -> References:
    """Replay one plan, and random actions beside it."""
    with np.load(path) as stored, protocol.evaluator(env_id) as evaluator:
        require_format(path, int(stored["format"]), FORMAT)
        if stored["episodes"] != _episodes(protocol, env_id):
            raise ValueError(f"{path} is a plan for other episodes. Run noc-gym reference.")
        best = replay(evaluator, stored["actions"], protocol.final_seed)
        random = _play_at_random(evaluator, protocol.final_seed)
    return References(PLANNERS[env_id][1], best, random)


def replay(evaluator: Evaluator, actions: np.ndarray, seed: int) -> Episodes:
    """Play a planner's actions in order."""
    steps = iter(actions)
    return evaluator(lambda _: next(steps, actions[-1]), seed)


def _play_at_random(evaluator: Evaluator, seed: int) -> Episodes:
    space: Any = evaluator.envs.action_space
    rng = np.random.default_rng(seed)
    return evaluator(lambda _: rng.uniform(space.low, space.high), seed)


def _episodes(protocol: Protocol, env_id: str) -> str:
    """Name the episodes that a plan is good for."""
    return f"{protocol.episodes} from {protocol.final_seed}, {protocol.task(env_id).env_kwargs}"
