"""Williams' REINFORCE: one gradient step per batch of whole episodes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import LinearSchedule

from noc_gym.agents.neural.agent import NeuralAgent
from noc_gym.agents.neural.critic import Critic
from noc_gym.agents.neural.episodes import EpisodeEstimator, EpisodeSettings
from noc_gym.agents.neural.estimator import Batch, Settings, number
from noc_gym.agents.neural.policies import NeuralPolicy
from noc_gym.agents.neural.rollouts import sum_to_go

CRITIC_STEPS = 8


@dataclass(frozen=True)
class ReinforceSettings(EpisodeSettings):
    """REINFORCE's options."""

    gamma: float | None = number(None, high=1)
    baseline: bool = True  # subtract a learned state value from each return
    rescale: bool = True  # give the weights of each batch a root mean square of 1


class RewardToGo(EpisodeEstimator):
    """Weights each step's score by the discounted reward that followed it.

    A truncated episode is completed by the critic's value, with or without the baseline.
    """

    settings_class = ReinforceSettings
    learning_rate = LinearSchedule(1e-2, 1e-3, 1.0)
    policy_defaults: ClassVar[dict[str, Any]] = {"optimizer_class": "adam"}

    def __init__(self, agent: NeuralAgent, settings: Settings) -> None:
        super().__init__(agent, settings)
        self.critic = Critic(self.policy)

    def minibatches(self) -> Iterator[Batch]:
        rollout, mask = self._take()
        self.critic.compression.calibrate(self._tensor(rollout.rewards[mask]))

        rewards = rollout.rewards.astype(float)
        truncated = mask & rollout.ended & ~rollout.terminated
        beyond = self.critic(self.policy.state(rollout.reached[truncated]))
        rewards[truncated] += self.gamma * beyond.cpu().numpy()
        returns = self._tensor(sum_to_go(rewards, rollout.ended, self.gamma)[mask])

        states = self.policy.state(rollout.features[mask])
        weights = returns - self.critic(states) if self.settings.baseline else returns
        if self.settings.rescale:
            # Adam remembers the size of early gradients, and would stall once the losses shrink.
            weights = weights / weights.square().mean().sqrt().clamp_min(1e-12)
        yield self._score_batch(rollout, mask, weights / int(rollout.ended[mask].sum()))

        if self.settings.baseline or truncated.any():
            for _ in range(CRITIC_STEPS):
                errors = self.critic.fit(states, returns)
            self.agent.logger.record("train/value_loss", float(errors.square().mean()))


class REINFORCE(NeuralAgent):
    """θ ← θ + α Σₜ (Gₜ - b(xₜ)) ∇log π(uₜ | xₜ), averaged over episodes, with Adam.

    `options` are those of `ReinforceSettings` and of `Agent`.
    """

    _estimator_class = RewardToGo

    def __init__(
        self,
        policy: str | type[NeuralPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule | None = None,
        **options: Any,
    ) -> None:
        super().__init__(policy, env, learning_rate, **options)

    def update(self, batch: Batch) -> None:
        """One gradient step."""
        network = self.policy.network
        path = network.solve(batch.states)
        network.solve_adjoint(path, batch.final_costate(path.end))
        self.policy.optimizer.step()
