"""The base of every task: a batch of copies, whose dynamics and reward are written once.

A step advances every copy, even one that has ended and is about to be restarted, so kernels
need no mask. That is safe because each episode has a random stream of its own, which depends
only on the copy's seed and on how many episodes came before.
"""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box

from noc_gym.envs import checks
from noc_gym.envs.streams import bits, scramble
from noc_gym.names import unknown
from noc_gym.physics.compiled import compiled, inlined

# The rows of `Task.report`. The reward's terms start at TERMS.
REWARD, ENDED, SUCCESS, DISTANCE, TERMS = range(5)

State = dict[str, np.ndarray]
_FLOAT32 = np.dtype(np.float32)


class Task(ABC):
    """`num_envs` copies of a task. Kernels work in place on these arrays:

    - ``actions``, float32 (n, m): already checked and clipped when `_advance` runs;
    - ``clock``, int64 (n,): steps of this episode, already counting the one under way;
    - ``streams``, uint64 (n,): for `streams.uniform` and `streams.normal`;
    - ``obs``, float32 (n, d);
    - ``report``, float64 (TERMS + len(terms), n): write the terms, then call `settle`.

    Keep no view of an array as an attribute: pickling would turn it into a copy.
    """

    Options: ClassVar[type]
    """A frozen dataclass of the keyword options."""
    view: ClassVar[str]
    """The ``module:Class`` that draws a copy."""
    reset_options: ClassVar[tuple[str, ...]] = ()
    """The keys that ``reset(options=...)`` takes."""
    state_ranges: ClassVar[Mapping[str, tuple[float, float]]] = {}
    """The closed ranges outside which ``set_state`` refuses an entry."""
    terms: tuple[str, ...]
    """The names in ``info`` of the reward's terms."""
    dt: float
    """The length of a step, s."""
    playback: ClassVar[float] = 1.0
    """How many times faster than real time videos and the window run."""

    def __init__(
        self, num_envs: int, *, horizon: int, action_size: int, low: Any, high: Any
    ) -> None:
        """Allocate the shared arrays; `low` and `high` bound one observation."""
        self.num_envs = num_envs
        self.horizon = horizon
        self.observation_space = Box(np.array(low, np.float32), np.array(high, np.float32))
        self.action_space = Box(-1.0, 1.0, (action_size,), np.float32)
        self.actions = np.zeros((num_envs, action_size), np.float32)
        self.clock = np.zeros(num_envs, np.int64)
        self.streams = np.zeros(num_envs, np.uint64)
        self.episode_keys = np.zeros(num_envs, np.uint64)
        self.obs = np.zeros((num_envs, len(low)), np.float32)
        self.report = np.zeros((TERMS + len(self.terms), num_envs))
        self.info_keys = ("distance", *self.terms)
        self.started = False

    @classmethod
    def create(cls, num_envs: int, options: Mapping[str, Any]) -> Self:
        """Build the task from a user's keyword options."""
        _refuse_unknown("option", options, [field.name for field in fields(cls.Options)])
        build: Any = cls  # Every subclass takes (num_envs, options).
        return build(checks.count("num_envs", num_envs, 1, checks.MAX_ENVS), cls.Options(**options))

    @abstractmethod
    def _start(self, mask: np.ndarray, **options: Any) -> None:
        """Draw the start of each masked copy, and write its ``obs`` and ``report[DISTANCE]``."""

    @abstractmethod
    def _advance(self) -> None:
        """Step every copy under ``actions``, and write ``obs`` and ``report``."""

    @abstractmethod
    def _variables(self) -> State:
        """Return all else that changes during a run, as arrays of shape (n, ...)."""

    def _restore(self, state: State) -> None:
        """Write `_variables` back. Override this if they are not views."""
        for name, variable in self._variables().items():
            variable[...] = state[name]

    def _check_reset(self, **options: Any) -> dict[str, Any]:
        """Return the clean options for `_start`, or raise. Nothing has changed yet."""
        return options

    @abstractmethod
    def signals(self) -> State:
        """Return the physical quantities to record and draw, as arrays of shape (n, ...)."""

    @abstractmethod
    def marker(self, i: int) -> Sequence[float]:
        """Return, cheaply, the position in copy i that leaves a trail in pictures."""

    def reset(
        self,
        mask: np.ndarray,
        seeds: Sequence[int | None] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        """Start a new episode in the masked copies. A seed of None carries on a copy's stream."""
        clean = {}
        if options:
            _refuse_unknown("reset option", options, self.reset_options)
            clean = self._check_reset(**options)
        if not self.started:
            if not mask.all():
                raise ResetNeeded("The first reset must reset every copy: leave reset_mask out.")
            # Not drawn at construction, so that forks and copies of a fresh env differ.
            self.seed(mask, range(entropy := secrets.randbits(63), entropy + self.num_envs))
            self.started = True
        if seeds is not None:
            self.seed(mask, seeds)
        _begin(mask, self.episode_keys, self.streams, self.clock, self.report)
        self._start(mask, **clean)

    def seed(self, mask: np.ndarray, seeds: Sequence[int | None]) -> None:
        """Seed the coming episodes of each masked copy whose seed is not None."""
        given = mask & np.array([seed is not None for seed in seeds])
        # Wrapping at a prime keeps the high bits of a huge seed relevant.
        words = np.array([(seed or 0) % (2**64 - 59) for seed in seeds], np.uint64)
        _seed(given, words, self.episode_keys)

    def step(self, actions: Any, shape: tuple[int, ...]) -> None:
        """Check `actions`, which must have `shape`, and advance every copy."""
        if type(actions) is not np.ndarray or actions.dtype is not _FLOAT32:
            actions = np.asarray(checks.numbers("The action", actions), np.float64)
        if actions.shape != shape:
            raise ValueError(f"The action must have shape {shape}; got shape {actions.shape}.")
        if not _accept(actions.ravel(), self.actions, self.clock):
            index = tuple(np.argwhere(~np.isfinite(actions))[0].tolist())
            raise ValueError(f"The action must be finite; action{list(index)} is {actions[index]}.")
        self._advance()

    def get_state(self) -> State:
        """Return a copy of everything that the future depends on, as arrays of shape (n, ...)."""
        self.require_started("get_state")
        return {name: np.array(value) for name, value in self._state().items()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restore `get_state`. The state of one env, with no batch axis, goes to every copy."""
        if not isinstance(state, Mapping):
            raise ValueError(f"The state must be the dict from get_state(); got {state!r:.80}.")
        current = self._state()
        _refuse_unknown("state entry", state, list(current))
        clean = {name: _like(name, state, now) for name, now in current.items()}
        for name, (low, high) in {**self.state_ranges, "clock": (0, self.horizon)}.items():
            if name in clean and ((clean[name] < low) | (clean[name] > high)).any():
                raise ValueError(f"The state's {name} must be from {low:g} to {high:g}.")
        for name, shared in self._shared().items():
            shared[...] = clean.pop(name)
        self._restore(clean)
        self.started = True

    def require_started(self, call: str) -> None:
        if not self.started:
            raise ResetNeeded(f"Call reset() before {call}().")

    def _state(self) -> State:
        return self._variables() | self._shared()

    def _shared(self) -> State:
        return {
            "clock": self.clock,
            "stream": self.streams,
            "episode_key": self.episode_keys,
            "observation": self.obs,
            "report": self.report.T,
        }


def _refuse_unknown(kind: str, given: Mapping[str, Any], valid: Sequence[str]) -> None:
    for name in given:
        if name not in valid:
            if not valid:
                raise ValueError(f"Unknown {kind} {name!r}. This env takes none.")
            raise unknown(kind, name, valid)


def _like(name: str, state: Mapping[str, Any], current: np.ndarray) -> np.ndarray:
    """Return ``state[name]`` with the shape and type of `current`."""
    if name not in state:
        raise ValueError(f"The state lacks {name!r}; pass all that get_state() returned.")
    value = checks.numbers(f"The state's {name}", state[name])
    if value.shape not in (current.shape, current.shape[1:]):
        raise ValueError(
            f"The state's {name} must have shape {current.shape[1:]} for each of {len(current)} "
            f"env(s); got shape {value.shape}."
        )
    if current.dtype.kind != "f":
        if value.dtype.kind == "f":  # A float cannot hold all 64 bits of a random stream.
            raise ValueError(f"The state's {name} must stay {current.dtype}; got {value.dtype}.")
    elif not (np.abs(value) <= np.finfo(current.dtype).max).all():
        raise ValueError(f"The state's {name} must be finite.")
    return np.broadcast_to(value.astype(current.dtype), current.shape)


@inlined
def settle(report: np.ndarray, i: int, distance: float, ended: bool, success: bool) -> None:
    """Complete the report of copy i, whose terms are written. The reward is their sum."""
    reward = 0.0
    for row in range(TERMS, len(report)):
        reward += report[row, i]
    report[REWARD, i] = reward
    report[ENDED, i] = ended
    report[SUCCESS, i] = ended and success
    report[DISTANCE, i] = distance


@compiled
def _accept(given: np.ndarray, actions: np.ndarray, clock: np.ndarray) -> bool:
    """If all of `given` is finite, clip it into `actions` and count the step."""
    finite = True
    for k in range(given.size):
        finite &= abs(given[k]) < np.inf
    if finite:
        flat = actions.flat
        for k in range(given.size):
            flat[k] = min(max(given[k], np.float32(-1)), np.float32(1))
        for i in range(clock.size):
            clock[i] += 1
    return finite


@compiled
def _seed(mask: np.ndarray, seeds: np.ndarray, episode_keys: np.ndarray) -> None:
    for i in range(mask.size):
        if mask[i]:
            episode_keys[i] = scramble(seeds[i])


@compiled
def _begin(
    mask: np.ndarray,
    episode_keys: np.ndarray,
    streams: np.ndarray,
    clock: np.ndarray,
    report: np.ndarray,
) -> None:
    for i in range(mask.size):
        if mask[i]:
            streams[i] = bits(episode_keys, i)
            clock[i] = 0
            for row in range(len(report)):
                report[row, i] = 0.0
