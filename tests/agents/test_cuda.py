"""What must hold on a GPU. The CPU is the reference."""

import numpy as np
import pytest
import torch

from noc_gym import NOC
from noc_gym.experiments.learners import Learner
from noc_gym.experiments.settings import Settings
from noc_gym.leaderboard.export import to_onnx
from noc_gym.leaderboard.policies import OnnxPolicy

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

LANDER = "LunarModule-v0"
OBSERVATIONS = np.random.default_rng(0).normal([0, 30, 0, -2, 0.5], 1, (50, 5)).astype(np.float32)


@pytest.mark.parametrize(
    "agent", ["noc", "noc-model", "noc-paper", "reinforce", "control-rl", "ppo", "trpo"]
)
def test_a_policy_from_the_gpu_acts_alike_on_the_cpu_and_as_onnx(agent, tmp_path):
    settings = Settings.create(agent, LANDER, seed=0, changes={"device": "cuda"})
    learner = Learner.build(settings)
    untrained = learner.act(OBSERVATIONS)
    learner.model.learn(1000)
    actions = learner.act(OBSERVATIONS)
    assert learner.model.device.type == "cuda"
    assert not np.allclose(actions, untrained)

    learner.save(tmp_path / "model.zip")
    on_cpu = Learner.load(tmp_path / "model.zip", agent)
    np.testing.assert_allclose(on_cpu.act(OBSERVATIONS), actions, atol=1e-4)
    exported = OnnxPolicy(to_onnx(learner), agent, (2,))
    np.testing.assert_allclose(exported(OBSERVATIONS), actions, atol=1e-4)


@pytest.mark.parametrize("costate", ["advantage", "model", "return"])
@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_training_carries_on_on_the_other_device(costate, first, second, tmp_path):
    NOC("OdePolicy", LANDER, costate=costate, seed=0, device=first).learn(500).save(tmp_path / "m")
    model = NOC.load(tmp_path / "m", LANDER, device=second)
    before, _ = model.predict(OBSERVATIONS, deterministic=True)
    after, _ = model.learn(500, reset_num_timesteps=False).predict(OBSERVATIONS, deterministic=True)
    assert {θ.device.type for θ in model.policy.parameters()} == {second}
    assert np.isfinite(after).all()
    assert not np.allclose(after, before)
