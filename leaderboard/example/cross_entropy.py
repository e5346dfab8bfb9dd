"""A submission that uses neither torch nor SB3: the cross-entropy method on the lander, in NumPy.

python leaderboard/example/cross_entropy.py draft
noc-gym submit draft
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from noc_gym.experiments.curves import Point, write_curve
from noc_gym.experiments.machine import hardware
from noc_gym.leaderboard.policies import OnnxPolicy
from noc_gym.leaderboard.protocol import Protocol

ENV_ID = "LunarModule-v0"
SCALE = np.array([10, 25, 2, 4, 1], np.float32)  # the rough sizes of x, h, vx, vh and time left
POPULATION, ELITE = 48, 10


def learn(seed: int, budget: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (env steps so far, weights) at the start and after each generation within the budget.

    The policy is tanh([obs / SCALE, 1] @ weights). Each candidate plays one episode of its own.
    """
    rng = np.random.default_rng(seed)
    envs = gym.make_vec(ENV_ID, POPULATION)
    envs.reset(seed=seed)
    steps, mean, spread = 0, np.zeros((6, 2)), np.ones((6, 2))
    while True:
        yield steps, mean
        candidates = rng.normal(mean, spread, (POPULATION, 6, 2))
        returns, running = np.zeros(POPULATION), np.ones(POPULATION, bool)
        obs, _ = envs.reset()
        while running.any():
            if steps + POPULATION > budget:
                return
            features = np.column_stack([obs / SCALE, np.ones(POPULATION)])
            actions = np.tanh(np.einsum("ni,nij->nj", features, candidates))
            obs, rewards, terminated, truncated, _ = envs.step(actions.astype(np.float32))
            steps += POPULATION  # copies whose episode is over count too
            returns += running * rewards
            running &= ~(terminated | truncated)
        elite = candidates[np.argsort(returns)[-ELITE:]]
        mean, spread = elite.mean(axis=0), elite.std(axis=0) + 0.2 * (1 - steps / budget) ** 2


def to_onnx(weights: np.ndarray) -> bytes:
    """Return the policy as a graph from `obs` to `action`, with its scaling inside."""
    constants = {"scale": SCALE, "matrix": weights[:-1], "bias": weights[-1]}
    graph = helper.make_graph(
        [
            helper.make_node("Div", ["obs", "scale"], ["scaled"]),
            helper.make_node("Gemm", ["scaled", "matrix", "bias"], ["sum"]),
            helper.make_node("Tanh", ["sum"], ["action"]),
        ],
        "policy",
        [helper.make_tensor_value_info("obs", TensorProto.FLOAT, ["N", 5])],
        [helper.make_tensor_value_info("action", TensorProto.FLOAT, ["N", 2])],
        [numpy_helper.from_array(x.astype(np.float32), name) for name, x in constants.items()],
    )
    opsets = [helper.make_opsetid("", 18)]
    model: onnx.ModelProto = helper.make_model(graph, ir_version=8, opset_imports=opsets)
    return model.SerializeToString()


def write_draft(folder: Path, protocol: Protocol) -> None:
    folder.mkdir(parents=True)
    declared = Path(__file__).with_name("manifest.toml").read_text()
    (folder / "manifest.toml").write_text(f'{declared}hardware = "{hardware()}"\n')
    budget, evaluator = protocol.task(ENV_ID).budget, protocol.evaluator(ENV_ID)
    evaluator.warm_up()
    for seed in protocol.seeds:
        start = time.perf_counter()
        history = [(n, time.perf_counter() - start, weights) for n, weights in learn(seed, budget)]
        curve = []
        for check in protocol.curve_steps(budget):
            _, seconds, weights = [entry for entry in history if entry[0] <= check][-1]
            policy = to_onnx(weights)
            played = evaluator(OnnxPolicy(policy, "policy", (2,)), protocol.curve_seed)
            score = {"mean_return": played.mean_return, "success": played.success}
            curve.append(Point(steps=check, seconds=seconds, **score))
        write_curve(folder / f"{seed}.csv", curve)
        (folder / f"{seed}.onnx").write_bytes(policy)


if __name__ == "__main__":
    write_draft(Path(sys.argv[1]), Protocol.load())
