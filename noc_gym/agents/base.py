"""What all our agents share: building the batch, the learning loop, logging and checkpoints."""

import io
import json
import os
import tempfile
import zipfile
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from inspect import signature
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.save_util import json_to_data, open_path
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule

from noc_gym.formats import require_format
from noc_gym.names import unknown
from noc_gym.sb3 import make_vec_env

CHECKPOINT_VERSION = 1

Observations = Any  # an array with one row per env, or a dict of such arrays
Destination = str | Path | io.BufferedIOBase


class Step(NamedTuple):
    """The outcome of one step of every env."""

    rewards: np.ndarray
    reached: Observations  # where each env arrived, before any automatic reset
    terminated: np.ndarray  # the episode is over: nothing follows
    ended: np.ndarray  # terminated or truncated
    proceed: bool  # False when a callback asked to stop


def require_space(
    who: str, role: str, space: spaces.Space, supported: tuple[type[spaces.Space], ...]
) -> None:
    """Refuse, by name, a space that `who` cannot serve."""
    if is_image_space(space):
        raise ValueError(f"{who} does not support image {role}s, got {space}.")
    if not isinstance(space, supported):
        names = ", ".join(kind.__name__ for kind in supported)
        raise ValueError(
            f"{who} does not support {type(space).__name__} {role}s, got {space}. "
            f"It supports: {names}."
        )
    if role == "action" and isinstance(space, spaces.Box) and space.dtype.kind != "f":
        raise ValueError(f"{who} does not support integer Box actions, got {space}.")
    if isinstance(space, spaces.Dict):
        for part in space.values():
            require_space(who, role, part, supported)


class Agent(BaseAlgorithm):
    """An SB3 algorithm whose subclasses write `_setup_model` and `_iterate`.

    `env` may be an id, from which the agent builds `n_envs` copies with `env_kwargs`.
    `learn` holds torch to `threads`. Its default of one a core gains these networks almost nothing,
    and slows them many times over once runs share the cores.
    A subclass's constructor sets its own attributes, then calls `_setup_model` if asked to.
    """

    observation_spaces: ClassVar[tuple[type[spaces.Space], ...]]
    action_spaces: ClassVar[tuple[type[spaces.Space], ...]]

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule,
        *,
        n_envs: int | None = None,
        env_kwargs: dict[str, Any] | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: torch.device | str = "cpu",
        threads: int = 1,
    ) -> None:
        if type(threads) is not int or threads < 1:
            raise ValueError(f"threads must be a whole number of at least 1, got {threads!r}.")
        self.threads = threads
        if isinstance(policy, str):
            policy = self._get_policy_from_name(policy)
        self.agent_name = self._shipped_name()
        self.env_options = {env: env_kwargs} if isinstance(env, str) else {}
        if isinstance(env, str):
            if n_envs is None:
                probe = make_vec_env(env, n_envs=1, env_kwargs=env_kwargs)
                n_envs = self._default_n_envs(probe.action_space)
                probe.close()
            env = make_vec_env(env, n_envs=n_envs, seed=seed, env_kwargs=env_kwargs)
        elif n_envs is not None or env_kwargs is not None:
            raise ValueError("n_envs and env_kwargs build a batch from an env id; pass an id.")
        if env is not None:
            name = type(self).__name__
            require_space(name, "observation", env.observation_space, self.observation_spaces)
            require_space(name, "action", env.action_space, self.action_spaces)
        super().__init__(
            policy,
            env,
            learning_rate,
            policy_kwargs=dict(policy_kwargs or {}),
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            verbose=verbose,
            device=device,
            support_multi_env=True,
            seed=seed,
        )
        self.checkpoint_version = CHECKPOINT_VERSION
        # Training draws from this alone, so that other code cannot disturb a seeded run.
        self.rng = np.random.default_rng(seed)

    @classmethod
    def _check_options(cls, title: str, options: Iterable[str], own: Iterable[str] = ()) -> None:
        """Refuse a keyword that is none of `own`, the class's or this base's."""
        named = {**signature(cls).parameters, **signature(Agent).parameters}
        valid = [*own, *(name for name in named if name != "options")]
        for name in options:
            if name not in valid:
                raise unknown(f"{title} option", name, valid)

    @classmethod
    def _shipped_name(cls) -> str:
        """Return the name of our agent that this class is or extends."""
        return next(c.__name__ for c in cls.__mro__ if c.__module__.startswith("noc_gym."))

    def _get_policy_from_name(self, policy_name: str) -> type[BasePolicy]:
        if policy_name not in self.policy_aliases:
            raise unknown("policy", policy_name, self.policy_aliases)
        return self.policy_aliases[policy_name]

    def _default_n_envs(self, action_space: spaces.Space) -> int:
        """Return how many copies to build from an env id."""
        return 8

    def _setup_model(self) -> None:
        """Seed everything. Subclasses call this, then build `self.policy`."""
        self._setup_lr_schedule()
        # The offset keeps a loaded agent from replaying the starts that it has already seen.
        super().set_random_seed(None if self.seed is None else self.seed + self.num_timesteps)

    def set_random_seed(self, seed: int | None = None) -> None:
        """Seed the env, the global generators and the agent's own."""
        super().set_random_seed(seed)
        if seed is not None:
            self.rng = np.random.default_rng(seed)

    @abstractmethod
    def _iterate(self, callback: BaseCallback) -> bool:
        """Gather one batch with `_step_env` and learn from it. Return False to stop."""

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 1,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train for `total_timesteps` env steps, rounded up to a whole batch, as PPO does."""
        if self.env is None:
            raise ValueError("There is no env to learn on: pass env= to load, or call set_env.")
        total_timesteps, callback = self._setup_learn(
            int(total_timesteps),
            callback,
            reset_num_timesteps,
            tb_log_name or type(self).__name__,
            progress_bar,
        )
        callback.on_training_start(locals(), globals())
        iteration, proceed = 0, True
        with _torch_threads(self.threads):
            while proceed and self.num_timesteps < total_timesteps:
                self._update_current_progress_remaining(self.num_timesteps, total_timesteps)
                proceed = self._iterate(callback)
                iteration += 1
                if log_interval is not None and iteration % log_interval == 0:
                    self.dump_logs(iteration)
        callback.on_training_end()
        return self

    def _step_env(
        self, actions: np.ndarray, callback: BaseCallback, idle: np.ndarray | None = None
    ) -> Step:
        """Step every env, count the steps, tell the callback and move `_last_obs` on.

        Episodes of `idle` envs, which only wait for the others, are not reported.
        """
        env = self.env
        assert env is not None
        new_obs, rewards, dones, infos = env.step(actions)
        ended = terminated = np.asarray(dones, bool)
        self.num_timesteps += env.num_envs
        self._last_obs, self._last_episode_starts = new_obs, ended  # type: ignore[assignment]
        reached: Observations = new_obs
        dones = ended if idle is None else ended & ~idle
        if ended.any():
            self._update_info_buffer([infos[i] for i in np.flatnonzero(dones)], dones[dones])
            self._episode_num += int(dones.sum())
            # As in PPO, an episode can only go on from a final observation that the env kept.
            rows = [i for i in np.flatnonzero(ended) if "terminal_observation" in infos[i]]
            terminated = ended.copy()
            if rows:
                reached = _with_rows(
                    new_obs, rows, [infos[i]["terminal_observation"] for i in rows]
                )
                terminated[rows] = [not infos[i].get("TimeLimit.truncated") for i in rows]
        callback.update_locals(locals())
        # VecEnvs differ in the type of their rewards, which would otherwise change a seeded run.
        return Step(rewards.astype(np.float32), reached, terminated, ended, callback.on_step())

    def dump_logs(self, iteration: int = 0) -> None:
        """Write the recorded values, with the `rollout/` and `time/` keys that PPO writes."""
        OnPolicyAlgorithm.dump_logs(self, iteration)  # type: ignore[arg-type]

    def save(
        self,
        path: Destination,
        exclude: Iterable[str] | None = None,
        include: Iterable[str] | None = None,
    ) -> None:
        """Save a checkpoint. A file that is already there stays whole until the new one is."""
        if not isinstance(path, str | Path):
            return super().save(path, exclude, include)
        path = Path(path)
        if not path.suffix:
            path = path.with_suffix(".zip")
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".saving-") as folder:
            draft = Path(folder) / path.name
            with draft.open("wb") as file:
                super().save(file, exclude, include)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)

    @classmethod
    def load(  # type: ignore[override]
        cls,
        path: Destination,
        env: GymEnv | str | None = None,
        device: torch.device | str = "cpu",
        **kwargs: Any,
    ) -> Self:
        """Load a checkpoint, as SB3 does: it unpickles, so load only files that you trust.

        An env id gets the `n_envs` and `env_kwargs` that it was trained with, unless given here.
        """
        file = open_path(path, "r", suffix="zip")
        try:
            with zipfile.ZipFile(file) as archive:
                text = archive.read("data").decode()
        except (zipfile.BadZipFile, KeyError) as error:
            raise ValueError(f"{path} is not a checkpoint: {error}") from error
        finally:
            if file is not path:
                file.close()
        stored = json.loads(text)
        version = stored.get("checkpoint_version")
        if version is None:
            raise ValueError(f"{path} was not saved by a noc-gym agent.")
        require_format(path, version, CHECKPOINT_VERSION)
        if stored["agent_name"] != cls._shipped_name():
            raise ValueError(f"{path} holds another agent: use {stored['agent_name']}.load.")
        if isinstance(env, str):
            options = json_to_data(text, kwargs.get("custom_objects"))["env_options"].get(env)
            options = kwargs.pop("env_kwargs", options)
            kwargs["env_options"] = {env: options}
            env = make_vec_env(env, kwargs.pop("n_envs", stored["n_envs"]), env_kwargs=options)
        return super().load(path, env, device, **kwargs)


@contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _with_rows(batch: Observations, rows: list[Any], values: list[Any]) -> Observations:
    """Return a copy of a batch of observations with some rows replaced."""
    if isinstance(batch, dict):
        return {key: _with_rows(batch[key], rows, [v[key] for v in values]) for key in batch}
    batch = batch.copy()
    batch[rows] = values
    return batch
