"""LunarModule-v0: land softly on a pad, with mass, thrust and gravity hidden from the agent."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from noc_gym.envs import checks
from noc_gym.envs.single import SingleEnv
from noc_gym.envs.streams import uniform
from noc_gym.envs.task import DISTANCE, TERMS, State, Task, settle
from noc_gym.envs.vector import BatchEnv
from noc_gym.physics.compiled import compiled, inlined
from noc_gym.physics.lander import DT, SIDE_THRUST, STANDARD_GRAVITY, fly

START_LOW = (-20.0, 40.0, -2.0, -5.0)  # x, h in m; vx, vh in m/s
START_HIGH = (20.0, 60.0, 2.0, -2.0)
PAD_HALF_WIDTH = 1.0  # m
SAFE_VX, SAFE_VH = 0.5, 1.0  # m/s
IDEAL_VH = -0.5  # m/s
SPEED_WEIGHT = 4.0  # of the final speeds' squared errors, beside the position's
SUCCESS_BONUS = 10.0
MAX_FUEL_SHARE = 0.9
STATE_RANGES = {"mass": (1e-12, checks.MAX_SIZE)}  # wider than the options can reach


@dataclass(frozen=True)
class LanderOptions:
    mass: float = 1000.0  # kg, at the start
    thrust: float = 4500.0  # N, of the main engine
    gravity: float = 1.62  # m/s²
    isp: float = 311.0  # s; inf keeps the mass constant
    horizon: int = 80


class LanderTask(Task):
    Options = LanderOptions
    view = "noc_gym.rendering.lander:LanderView"
    state_ranges = STATE_RANGES
    terms = ("reward_effort", "reward_final", "reward_success")
    dt = DT
    playback = 4.0
    pad_half_width = PAD_HALF_WIDTH
    safe_speeds = (SAFE_VX, SAFE_VH)

    def __init__(self, num_envs: int, options: LanderOptions) -> None:
        horizon = checks.count("horizon", options.horizon)
        self.start_mass = checks.positive("mass", options.mass)
        self.thrust = thrust = checks.positive("thrust", options.thrust)
        self.gravity = gravity = checks.number("gravity", options.gravity)
        self.burn = burn = 1 / (STANDARD_GRAVITY * checks.positive("isp", options.isp, math.inf))
        self._constants = (thrust, gravity, burn, horizon)

        duration = horizon * DT
        fuel = burn * (thrust + SIDE_THRUST) * duration
        if fuel > MAX_FUEL_SHARE * self.start_mass:
            raise ValueError(
                f"Full thrust would burn {fuel:.4g} kg in an episode, over {MAX_FUEL_SHARE:.0%} of "
                f"the mass of {self.start_mass:g} kg. "
                "Raise mass or isp, or lower thrust or horizon."
            )
        # Powers of two, so that the bounds do not give the hidden values away.
        acceleration = max(thrust, SIDE_THRUST) / (self.start_mass - fuel) + gravity
        speed = 2.0 ** math.ceil(math.log2(10.0 + acceleration * duration))
        reach = 2.0 ** math.ceil(math.log2(100.0 + speed * duration))
        low, high = (-reach, 0, -speed, -speed, 0), (reach, reach, speed, speed, 1)
        super().__init__(num_envs, horizon=horizon, action_size=2, low=low, high=high)
        self.state = np.zeros((num_envs, 5))  # x, h, vx, vh, mass
        self.throttle = np.zeros((num_envs, 2))  # u_x, u_h of the last step

    def _start(self, mask: np.ndarray, **options: Any) -> None:
        _start(
            mask, self.streams, self.obs, self.report, self.state, self.throttle, self.start_mass
        )

    def _advance(self) -> None:
        _advance(
            self.actions, self.clock, self.obs, self.report, self.state, self.throttle,
            *self._constants,
        )  # fmt: skip

    def _variables(self) -> State:
        return {
            "position": self.state[:, :2],
            "velocity": self.state[:, 2:4],
            "mass": self.state[:, 4],
            "throttle": self.throttle,
        }

    def signals(self) -> State:
        return self._variables()

    def marker(self, i: int) -> list[float]:
        return self.state[i, :2].tolist()


class LanderEnv(SingleEnv):
    task_type = LanderTask


class LanderVectorEnv(BatchEnv):
    task_type = LanderTask


@inlined
def _observe(state: np.ndarray, obs: np.ndarray, i: int, time_left: float) -> None:
    for k in range(4):
        obs[i, k] = state[i, k]
    obs[i, 4] = time_left


@compiled
def _start(
    mask: np.ndarray,
    streams: np.ndarray,
    obs: np.ndarray,
    report: np.ndarray,
    state: np.ndarray,
    throttle: np.ndarray,
    mass: float,
) -> None:
    for i in range(mask.size):
        if mask[i]:
            for k in range(4):
                state[i, k] = uniform(streams, i, START_LOW[k], START_HIGH[k])
            state[i, 4] = mass
            throttle[i, 0] = throttle[i, 1] = 0.0
            _observe(state, obs, i, 1.0)
            report[DISTANCE, i] = math.sqrt(state[i, 0] ** 2 + state[i, 1] ** 2)


@compiled
def _advance(
    actions: np.ndarray,
    clock: np.ndarray,
    obs: np.ndarray,
    report: np.ndarray,
    state: np.ndarray,
    throttle: np.ndarray,
    thrust: float,
    gravity: float,
    burn: float,
    horizon: int,
) -> None:
    for i in range(clock.size):
        u_x, u_h = 1.0 * actions[i, 0], 0.5 * (actions[i, 1] + 1.0)
        throttle[i, 0], throttle[i, 1] = u_x, u_h
        before = (state[i, 0], state[i, 1], state[i, 2], state[i, 3], state[i, 4])
        after, touched = fly(before, SIDE_THRUST * u_x, thrust * u_h, gravity, burn)
        state[i, 0], state[i, 1], state[i, 2], state[i, 3], state[i, 4] = after
        _observe(state, obs, i, (horizon - clock[i]) / horizon)

        x, h, vx, vh, _ = after
        ended = touched or clock[i] >= horizon
        success = touched and abs(x) < PAD_HALF_WIDTH and abs(vx) < SAFE_VX and abs(vh) < SAFE_VH
        miss = x**2 + h**2 + SPEED_WEIGHT * vx**2 + SPEED_WEIGHT * (vh - IDEAL_VH) ** 2
        report[TERMS, i] = -0.5 * (u_x**2 + u_h**2)
        report[TERMS + 1, i] = -miss if ended else 0.0
        report[TERMS + 2, i] = SUCCESS_BONUS if success else 0.0
        settle(report, i, math.sqrt(x**2 + h**2), ended, success)
