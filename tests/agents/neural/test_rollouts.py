import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pytest import approx

from noc_gym import NOC, REINFORCE
from noc_gym.agents.neural.episodes import Episodes
from noc_gym.agents.neural.normaliser import Normaliser
from noc_gym.agents.neural.rollouts import Rollout, standardised

ENDS = arrays(bool, (20, 3))


@given(ENDS, st.integers(1, 4))
def test_each_finished_episode_is_handed_out_once_and_whole(ended, wanted):
    ended[-1] = True
    episodes, handed, blank = Episodes(), [], torch.zeros(3)
    for t, row in enumerate(ended):
        episodes.add(Rollout(blank, blank, blank, blank, 3 * t + np.arange(3), row, row))
        if episodes.finished >= wanted or t == len(ended) - 1:
            rollout, mask = episodes.take()
            handed += rollout.rewards[mask].tolist()
            last = mask & ~np.vstack([mask[1:], [False] * 3])
            assert rollout.ended[last].all()
    assert sorted(handed) == list(range(ended.size))


def test_the_longest_episode_is_measured_across_batches():
    model = NOC("OdePolicy", "ObstaclePoint-v0", env_kwargs={"horizon": 70}, n_steps=30, n_envs=2)
    seen = [int(model.learn(60, reset_num_timesteps=False).estimator.longest) for _ in range(5)]
    assert seen == [30, 60, 70, 70, 70]
    assert model.estimator.gamma == approx(0.95)


def test_the_normaliser_has_the_statistics_of_all_its_data():
    torch.manual_seed(0)
    x, normaliser = 5 + torch.randn(300, 2) * torch.arange(300)[:, None] / 50, Normaliser(2)
    for part in x.split([1, 9, 90, 200]):
        normaliser.update(part)
    torch.testing.assert_close(normaliser(x), (x - x.mean(0)) / x.std(0, correction=0))


@pytest.mark.parametrize("rescale", [False, True])
def test_reinforce_without_a_baseline_is_williams_rule(rescale):
    model = REINFORCE(
        "MlpPolicy", "LunarModule-v0", 0.0, baseline=False, gamma=0.9, n_envs=1, n_episodes=2,
        rescale=rescale, policy_kwargs={"normalize": False}, seed=0,
    )  # fmt: skip
    model.policy.double()
    model.estimator.double()
    steps, record = [], model.estimator.record
    model.estimator.record = lambda seen, step: (steps.append(seen), record(seen, step))[1]
    policy = model.learn(1).policy
    objective, G, squares = 0, 0.0, []
    for step in reversed(steps):
        G = float(step.rewards[0]) + 0.9 * G * (not step.ended[0])
        squares.append(G**2)
        mean, σ = policy.network(step.features.clone()), policy.distribution.log_std.exp()
        objective += G * torch.distributions.Normal(mean, σ).log_prob(step.draws.clone()).sum()
    scale = np.mean(squares) ** 0.5 if rescale else 1
    expected = torch.autograd.grad(-objective / 2 / scale, list(policy.parameters()))
    torch.testing.assert_close([θ.grad for θ in policy.parameters()], list(expected))


@pytest.mark.parametrize("n_episodes", [3, 15])
def test_a_batch_has_the_episodes_asked_for(n_episodes):
    model = NOC.from_paper("ObstaclePoint-v0", n_episodes=n_episodes, env_kwargs={"horizon": 2})
    assert model.learn(1).num_timesteps == 2 * n_episodes


def test_an_endless_episode_is_refused(monkeypatch):
    monkeypatch.setattr("noc_gym.agents.neural.episodes.MAX_EPISODE_STEPS", 30)
    with pytest.raises(ValueError, match="time limit"):
        REINFORCE("MlpPolicy", "ObstaclePoint-v0").learn(1)


def test_equal_returns_give_no_direction():
    assert not standardised(torch.full((10,), -0.3)).any()


@torch.no_grad()
def test_the_critic_learns_the_mean_and_not_the_mean_logarithm():
    critic = NOC("MlpPolicy", "Pendulum-v1", seed=0).estimator.critic
    critic.optimizer.param_groups[0]["lr"] = 0.01
    returns = torch.tensor([-10.0] * 10 + [-30.0] * 10)
    for _ in range(200):
        critic.fit(torch.ones(20, 3), returns)
    assert float(critic(torch.ones(1, 3))) == approx(float(returns.mean()), rel=0.05)


def test_the_scale_outgrows_tiny_first_rewards():
    compression = NOC("MlpPolicy", "Pendulum-v1").estimator.critic.compression
    for size in (1e-9, 1.0):
        compression.calibrate(torch.full((10,), size))
    assert compression.compress(torch.tensor(30.0)) < 4
