import gymnasium as gym
import numpy as np
import pytest
from pytest import approx
from scipy.integrate import solve_ivp

from noc_gym.envs.recording import record_episode

ID = "noc_gym:LunarModule-v0"
HOVER = 2 * 1620 / 4500 - 1


def placed(x, h, vx, vh, **options):
    env = gym.make(ID, **options)
    env.reset(seed=0)
    env.set_state(env.get_state() | {"position": [x, h], "velocity": [vx, vh]})
    return env


def test_starts_fill_their_ranges():
    starts = gym.make_vec(ID, 5000).reset(seed=0)[0][:, :4]
    shares = (starts - (-20, 40, -2, -5)) / (40, 20, 4, 3)
    assert ((shares >= 0) & (shares <= 1)).all()
    assert (
        approx(np.tile([0, 0.3, 1], (4, 1)), abs=0.03) == np.quantile(shares, [0, 0.3, 1], axis=0).T
    )
    assert np.corrcoef(shares.T) == approx(np.eye(4), abs=0.05)


def test_free_fall_ends_at_the_closed_form_contact():
    record = record_episode(gym.make(ID), lambda _: [0, -1], seed=0)
    (x, h), (vx, vh) = record["position"][0], record["velocity"][0]
    impact = -np.sqrt(vh**2 + 2 * 1.62 * h)
    time = (vh - impact) / 1.62
    assert len(record["reward"]) == np.ceil(time / 0.25)
    assert record["position"][-1] == approx([x + vx * time, 0])
    assert record["reward"].sum() == approx(
        -((x + vx * time) ** 2 + 4 * vx**2 + 4 * (impact + 0.5) ** 2)
    )
    assert not record["is_success"]


def test_powered_flight_agrees_with_an_ode_solver():
    env = gym.make(ID, mass=800, thrust=5000, gravity=2.0, isp=100, horizon=40)
    rng = np.random.default_rng(0)
    record = record_episode(env, lambda _: rng.uniform(-1, 1, 2), seed=0)

    def rate(_, y, side, main):
        return [*y[2:4], side / y[4], main / y[4] - 2.0, -(abs(side) + main) / (100 * 9.80665)]

    y = [*record["position"][0], *record["velocity"][0], 800]
    for u_x, throttle in record["action"]:
        forces = 1500 * u_x, 5000 * (throttle + 1) / 2
        y = solve_ivp(rate, (0, 0.25), y, args=forces, rtol=1e-10, atol=1e-10).y[:, -1]
    assert [*record["position"][-1], *record["velocity"][-1], record["mass"][-1]] == approx(
        y, abs=2e-3
    )
    assert y[4] < 780
    effort = record["action"][:, 0] ** 2 + ((record["action"][:, 1] + 1) / 2) ** 2
    assert record["reward_effort"] == approx(-0.5 * effort, abs=1e-6)


@pytest.mark.parametrize(
    ("x", "vx", "vh", "success"),
    [
        (0.9, 0.45, -0.95, True),
        (-1.1, 0, -0.5, False),
        (0, -0.55, -0.5, False),
        (0, 0, -1.05, False),
    ],
)
def test_success_needs_each_of_its_conditions(x, vx, vh, success):
    _, _, ended, _, info = placed(x, 0.05, vx, vh, isp=np.inf).step([0, HOVER])
    assert ended
    assert (info["is_success"], info["reward_success"]) == (success, 10 * success)


def test_hovering_is_not_landing():
    env = placed(0, 0.1, 0, 0, isp=np.inf)
    results = [env.step([0, HOVER]) for _ in range(80)]
    _, _, ended, _, info = results[-1]
    assert ended
    assert not info["is_success"]
    assert info["reward_final"] == approx(-(0.1**2 + 4 * 0.5**2), abs=1e-4)
    assert env.signals()["mass"] == 1000


def test_a_dip_below_the_ground_within_a_step_is_contact():
    # Full thrust would have it back at 1 cm by the end of the step.
    obs, _, ended, _, _ = placed(0, 0.01, 0, -0.36, isp=np.inf).step([0, 1])
    assert ended
    assert obs[3] == approx(-np.sqrt(0.36**2 - 2 * 2.88 * 0.01), rel=1e-5)


@pytest.mark.parametrize("options", [{}, {"mass": 100}, {"gravity": 30}, {"horizon": 1000}])
def test_full_thrust_stays_in_the_observation_space(options):
    env = gym.make(ID, **options)
    observations = record_episode(env, lambda _: [1, 1], seed=0)["observation"]
    assert all(obs in env.observation_space for obs in observations)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mass": 0}, "mass must be"),
        ({"thrust": np.inf}, "thrust must be"),
        ({"gravity": -1.62}, "gravity must be"),
        ({"isp": np.nan}, "isp must be"),
        ({"isp": 10}, "would burn"),
    ],
)
def test_a_non_physical_module_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        gym.make(ID, **options)


def test_a_state_without_mass_is_refused():
    env = gym.make("LunarModule-v0")
    env.reset(seed=0)
    with pytest.raises(ValueError, match="mass must be from"):
        env.set_state(env.get_state() | {"mass": 0.0})
