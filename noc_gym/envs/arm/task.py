"""The reaching task: its start, target, observation and reward, for a batch."""

import math
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from os import PathLike
from typing import Any

import numpy as np

from noc_gym.envs import checks
from noc_gym.envs.arm import options as parse
from noc_gym.envs.arm import stages
from noc_gym.envs.arm.options import ArmOptions
from noc_gym.envs.streams import NORMAL_LIMIT
from noc_gym.envs.task import State, Task
from noc_gym.physics.arm import Arm, Simulator

SUBSTEPS = 5
STRENGTH_PER_MASS = 1.5  # the most, relative to the model, that so few substeps integrate well
START = np.radians([5, 0, 0, 15, 0]) + np.radians([[-4.5], [4.5]])  # lowest and highest q
TARGET_POSES = np.radians([(0, 10, -15, 20, -30), (55, 75, 35, 100, 30)])
ROUTE_POINTS = 9  # of a drawn moving target
STATE_RANGES = {
    "angles": (-np.pi, np.pi),
    "activation": (0, 1),
    "strength": (0, 10),
    "rested_strength": (0, 10),
    "mass_factor": (0.1, 10),
}
MAX_DELAY = 100  # steps
COPIES_PER_THREAD = 256  # fewer do not repay starting a thread


class ArmTask(Task):
    Options = ArmOptions
    view = "noc_gym.rendering.arm:ArmView"
    state_ranges = STATE_RANGES
    reset_options = ("start", "target")
    dt = stages.DT
    success_radius = stages.SUCCESS_RADIUS

    def __init__(self, num_envs: int, options: ArmOptions) -> None:
        if not isinstance(options.model, str | PathLike | None):
            raise ValueError(f"model must be the path of a model file; got {options.model!r}.")
        self.arm = Arm() if options.model is None else Arm(options.model)
        horizon = checks.count("horizon", options.horizon)
        self._set_goal(num_envs, options)
        self._set_body(num_envs, options)
        low, high = self._set_senses(num_envs, horizon, options)
        weights = parse.reward_weights(options.reward_weights)
        self._weights = np.array(list(weights.values()))
        terms = [name for name, weight in weights.items() if weight or name != "smoothness"]
        self.terms = tuple(f"reward_{name}" for name in terms)
        threads = checks.count("threads", options.threads, 1, 1024)
        shares = max(1, min(threads, num_envs // COPIES_PER_THREAD))
        self._cuts = [num_envs * k // shares for k in range(shares + 1)]
        muscles = len(self.arm.muscle_names)
        super().__init__(num_envs, horizon=horizon, action_size=muscles, low=low, high=high)
        self.last_velocity = np.zeros((num_envs, 3), np.float32)
        self.steps_on_target = np.zeros(num_envs, np.int64)

    def _set_goal(self, num_envs: int, options: ArmOptions) -> None:
        """Set the start and the target. `route` has waypoints for each copy, or one set for all."""
        self.target = np.zeros((num_envs, 3), np.float32)
        is_switch = isinstance(options.moving_target, bool | np.bool_)
        self._route_is_drawn = is_switch and bool(options.moving_target)
        if is_switch:
            points = ROUTE_POINTS if self._route_is_drawn else 1
            self.route = np.zeros((num_envs, points, 3), np.float32)
        else:
            self.route = parse.waypoints(self.arm, options.moving_target)[None].astype(np.float32)
        self._moving = self.route.shape[1] > 1
        self._fixed = self._checked(options.start, options.target, per_copy=False)
        if options.model is not None:  # Its joint limits may leave no room for the usual draws.
            drawn = {"start": START}
            if self._route_is_drawn or not self._moving:
                drawn["target"] = TARGET_POSES
            for name in sorted(drawn.keys() - self._fixed.keys()):
                corners = list(product(*drawn[name].T))
                if self.arm.past_limits(corners).max() > parse.LIMIT_TOLERANCE:
                    raise ValueError(
                        f"The model's joint limits exclude some of the poses from which the {name} "
                        f"is drawn. Widen them, or pass {name}=."
                    )

    def _set_body(self, num_envs: int, options: ArmOptions) -> None:
        """Set up the simulator, and what acts on its strengths and masses."""
        whole = dict.fromkeys(self.arm.muscle_names, 1.0)
        strength = list(parse.by_name("strength", options.strength, "muscle", whole, 3).values())
        spreads = [checks.number("mass_spread", options.mass_spread, 0, 0.5)]
        spreads += [checks.number("strength_spread", options.strength_spread, 0, 1)] * len(whole)
        # The lowest and the highest factor on mass, and then on each muscle.
        low, high = np.array([1, *strength]) * (1 + np.outer([-1, 1], spreads))
        self._body_range = (low, high) if any(spreads) else None
        needed = math.ceil(SUBSTEPS * max(1, high[1:].max() / low[0] / STRENGTH_PER_MASS) - 1e-9)
        asked = needed if options.substeps is None else options.substeps
        self.substeps = checks.count("substeps", asked, SUBSTEPS, 1000)

        self.simulator = simulator = Simulator(self.arm, num_envs, self.dt / self.substeps)
        simulator.strength[:] = strength
        simulator.mass[:, 1] = checks.number("hand_mass", options.hand_mass, 0, 20)
        simulator.field[:] = parse.hand_field(options)
        self.rested_strength = simulator.strength.copy()
        self._motor_noise = checks.number("motor_noise", options.motor_noise, 0, 10)
        self._fatigue = checks.number("fatigue_rate", options.fatigue_rate, 0, 1000)
        self._recovery = checks.number("recovery_rate", options.recovery_rate, 0, 1000)
        if self._recovery and not self._fatigue:
            raise ValueError("recovery_rate needs a fatigue_rate above 0.")

    def _set_senses(self, num_envs: int, horizon: int, options: ArmOptions) -> tuple[Any, Any]:
        """Set the noise and the delay, and return the observation's bounds."""
        reach = 1.1 * self.arm.reach
        parts = {  # name: size, lowest, highest
            "angles": (5, -np.pi, np.pi),
            "rates": (5, -300, 300),
            "activation": (len(self.arm.muscle_names), 0, 1),
            "fingertip": (3, -reach, reach),
            "fingertip_velocity": (3, -100 * reach, 100 * reach),
            "to_target": (3, -2 * reach, 2 * reach),
        }
        if self._moving:
            fastest = 2 * reach * (self.route.shape[1] - 1) / (horizon * self.dt)
            parts["target_velocity"] = (3, -fastest, fastest)
        sizes, low, high = zip(*parts.values(), strict=True)
        exact = dict.fromkeys(parts, 0.0)
        noise = parse.by_name("observation_noise", options.observation_noise, "part", exact, 100)
        self._noise = np.repeat(list(noise.values()), sizes)
        delay = checks.count("observation_delay", options.observation_delay, 0, MAX_DELAY)
        self.history = np.zeros((num_envs, delay, sum(sizes)), np.float32)
        self._senses_exactly = not (delay or self._noise.any())
        margin = NORMAL_LIMIT * self._noise
        return [*np.repeat(low, sizes) - margin, 0], [*np.repeat(high, sizes) + margin, 1]

    def _check_reset(self, start: Any = None, target: Any = None, **options: Any) -> dict[str, Any]:
        return self._checked(start, target, per_copy=True)

    def _checked(self, start: Any, target: Any, per_copy: bool) -> dict[str, np.ndarray]:
        """Return those of start and target that are given: one for all copies, or one for each."""

        def shapes(size: int) -> list[tuple[int, ...]]:
            return [(size,), (self.num_envs, size)] if per_copy else [(size,)]

        given = {}
        if start is not None:
            given["start"] = parse.poses(self.arm, "start", start, *shapes(5))
        if target is not None:
            if self._moving:
                raise ValueError("A fixed target cannot be combined with moving_target.")
            given["target"] = parse.targets(self.arm, "target", target, *shapes(3))
        return given

    def _start(self, mask: np.ndarray, **options: Any) -> None:
        simulator, copies = self.simulator, mask.nonzero()[0]
        # Both are drawn even if given, so that fixing one leaves the other as it was.
        q = stages.draw(copies, self.streams, *START)
        goal = stages.draw(copies, self.streams, *TARGET_POSES)
        given = {
            name: value if value.ndim == 1 else value[copies]
            for name, value in (self._fixed | options).items()
        }
        q[:] = given.get("start", q)
        fingertip, target = self.arm.fingertip([q, goal])
        simulator.state[copies] = simulator.excitation[copies] = simulator.fingertip[copies] = 0
        simulator.q[copies], simulator.fingertip[copies, :3] = q, fingertip
        self.target[copies] = given.get("target", target)
        self.last_velocity[copies] = self.steps_on_target[copies] = 0
        if self._route_is_drawn:
            last = stages.draw(copies, self.streams, *TARGET_POSES)
            self.route[copies] = self.arm.fingertip(np.linspace(goal, last, ROUTE_POINTS, axis=1))
        if self._body_range is not None:
            body = stages.draw(copies, self.streams, *self._body_range)
            simulator.mass[copies, 0], self.rested_strength[copies] = body[:, 0], body[:, 1:]
        simulator.strength[copies] = self.rested_strength[copies]
        stages.begin(
            copies, self.horizon, simulator.state, simulator.fingertip, self.route, self.target,
            self.obs, self.report,
        )  # fmt: skip
        if not self._senses_exactly:
            stages.sense(copies, self.clock, self.streams, self._noise, self.history, self.obs)

    def _advance(self) -> None:
        cuts = self._cuts
        if len(cuts) == 2:
            sound = self._advance_share(*cuts)
        else:
            # A pool that outlived the step would hang in a forked child.
            with ThreadPoolExecutor(len(cuts) - 2) as pool:
                others = pool.map(self._advance_share, cuts[1:-1], cuts[2:])
                sound = self._advance_share(*cuts[:2]) & all(list(others))
        if not sound:
            raise FloatingPointError(
                "The arm's simulation has diverged: a joint has turned past ±π. The model's forces "
                "are too large for its masses, so raise substeps; or set_state gave an "
                "impossible state."
            )

    def _advance_share(self, first: int, stop: int) -> bool:
        simulator = self.simulator
        stages.command(
            first, stop, self.actions, self.streams, self._motor_noise, simulator.excitation
        )
        simulator.advance(self.substeps, first, stop)
        if self._fatigue:
            stages.tire(
                first, stop, simulator.state, self.rested_strength, self._fatigue, self._recovery,
                simulator.strength,
            )  # fmt: skip
        sound = stages.score(
            first, stop, self.horizon, simulator.state, simulator.fingertip, self.route,
            self.target, self.obs, self.report, self.clock, self._weights, self.last_velocity,
            self.steps_on_target,
        )  # fmt: skip
        if not self._senses_exactly:
            copies = np.arange(first, stop)
            stages.sense(copies, self.clock, self.streams, self._noise, self.history, self.obs)
        return sound

    def _visible(self) -> State:
        simulator = self.simulator
        return {
            "angles": simulator.q,
            "rates": simulator.rate,
            "excitation": simulator.excitation,
            "activation": simulator.activation,
            "strength": simulator.strength,
            "mass_factor": simulator.mass[:, 0],
            "fingertip": simulator.fingertip[:, :3],
            "fingertip_velocity": simulator.fingertip[:, 3:],
            "target": self.target,
        }

    def _variables(self) -> State:
        variables = self._visible()
        variables["rested_strength"] = self.rested_strength
        variables["steps_on_target"] = self.steps_on_target
        if self._route_is_drawn:
            variables["route"] = self.route
        if self.history.size:
            variables["history"] = self.history
        return variables

    def _restore(self, state: State) -> None:
        super()._restore(state)
        self.last_velocity[:] = state["fingertip_velocity"]

    def signals(self) -> State:
        simulator = self.simulator
        drive = simulator.activation * simulator.strength
        muscles = self.arm.muscle_state(simulator.q, simulator.rate, drive)
        return self._visible() | muscles._asdict()

    def marker(self, i: int) -> list[float]:
        return self.simulator.fingertip[i, :3].tolist()
