"""What the leaderboard does not hold: NOC's defaults, an ablation, and SBX's PPO.

    python benchmarks/learning.py [ROW_PREFIX ...] [--seeds 5] [--report]

Each run has one thread, and its time is CPU time without evaluation. Finished runs are kept, so
the command resumes, and several copies of it share out the work.
"""

import argparse
import json
import math
import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"

from filelock import FileLock, Timeout

from noc_gym.experiments.curves import Point
from noc_gym.experiments.evaluation import evaluate
from noc_gym.experiments.settings import Settings
from noc_gym.experiments.storage import write_text
from noc_gym.experiments.training import train

RESULTS = Path("runs/benchmarks/learning")
ARM = "MuscleArm29-v0"
FIRST_SEED = 300_000  # apart from the seeds of tuning and of the board
GRID = [round(4000 * 1.05**n) for n in range(120)]  # the same checks for every agent
FINAL_EPISODES = {"CartPole-v1": 20, "Pendulum-v1": 500, "LunarLanderContinuous-v3": 50}


@dataclass(frozen=True)
class Row:
    """An agent's shipped recipe with `changes`. Schedules span `steps`; runs stop at `cap`."""

    agent: str
    env_id: str
    steps: int | None = None
    cap: int | None = None
    changes: dict[str, Any] = field(default_factory=dict)
    recipe: str | Path | None = None


DEFAULTS = Path(__file__).with_name("recipes") / "defaults.toml"
PLAIN_PPO = DEFAULTS.with_name("ppo.toml")
SOAP = {"optimizer_class": "noc_gym.control.soap:Soap"}
ROWS = {
    "arm/ppo": Row("ppo", ARM, 800_000, recipe=PLAIN_PPO),
    "arm/sbx-ppo": Row("sbx:PPO", ARM, 800_000, recipe=PLAIN_PPO),
    "arm/noc-defaults": Row("noc", ARM, 300_000, recipe=DEFAULTS),
    "ablation/noc-mlp": Row(
        "noc", ARM, recipe=DEFAULTS, steps=300_000, changes={"policy": "MlpPolicy"}
    ),
    "ablation/noc-adam": Row(
        "noc", ARM, 300_000, changes={"policy_kwargs": {"optimizer_class": "adam"}}, recipe=DEFAULTS
    ),
    "ablation/noc-return": Row(
        "noc-paper",
        ARM,
        300_000,
        changes={"policy_kwargs": {"optimizer_class": "soap"}},
        recipe=DEFAULTS,
    ),
    "ablation/ppo-soap": Row("ppo", ARM, 800_000, 400_000, {"policy_kwargs": SOAP}, PLAIN_PPO),
    "gym/CartPole-v1": Row("noc", "CartPole-v1", 50_000, recipe=DEFAULTS),
    "gym/Pendulum-v1": Row("noc", "Pendulum-v1", 50_000, recipe=DEFAULTS),
    "gym/LunarLanderContinuous-v3": Row(
        "noc", "LunarLanderContinuous-v3", 500_000, recipe=DEFAULTS
    ),
}


def run(row: Row, seed: int) -> dict[str, Any]:
    """Train once. A Gymnasium task is scored at the end; the arm stops when it is solved."""
    settings = Settings.create(
        row.agent, row.env_id, seed=seed, steps=row.steps, recipe=row.recipe, changes=row.changes
    )
    if row.env_id in FINAL_EPISODES:
        learner = train(settings, [], episodes=1, clock=time.process_time)
        score = evaluate(learner.act, row.env_id, FINAL_EPISODES[row.env_id]).mean_return
        return {**dict(learner.curve[-1]), "mean_return": score, "solved": None}

    def solved(point: Point) -> bool:
        return (point.success or 0) >= 0.9

    curve = train(
        settings,
        [n for n in GRID if n < (row.cap or math.inf)] + ([row.cap] if row.cap else []),
        episodes=256,
        stop=lambda curve: solved(curve[-1]) or curve[-1].steps == row.cap,
        clock=time.process_time,
    ).curve
    return {**dict(curve[-1]), "solved": solved(curve[-1])}


def finished(paths: list[Path]) -> list[dict[str, Any]]:
    return [json.loads(path.read_text()) for path in paths if path.exists()]


def summary(name: str, runs: list[dict[str, Any]]) -> str:
    """Return a table row. An unsolved run counts as longer than any solved one."""

    def middle(key: str, form: str, unit: float = 1) -> str:
        value = median(math.inf if r["solved"] is False else r[key] for r in runs)
        if value < math.inf:
            return form.format(value / unit)
        return "> " + form.format(min(r[key] for r in runs if not r["solved"]) / unit)

    each = " ".join(
        f"{r['steps'] / 1000:.0f}k" if r["solved"] else f"({r['mean_return']:.3g})" for r in runs
    )
    count = "" if runs[0]["solved"] is None else f"{sum(r['solved'] for r in runs)}/{len(runs)}"
    score = median(r["mean_return"] for r in runs)
    cells = [name, count, middle("steps", "{:.0f}k", 1000), middle("seconds", "{:.1f}")]
    return "| " + " | ".join([*cells, f"{score:.4g}", each]) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=[""], help="start of the names of rows")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--report", action="store_true", help="print what is finished, and stop")
    arguments = parser.parse_args()
    names = list(dict.fromkeys(n for start in arguments.rows for n in ROWS if n.startswith(start)))
    print("| row | solved | steps | seconds | last return | each seed: steps, or (last return) |")
    print("|---|---|---|---|---|---|")
    for name in names:
        folder = RESULTS / name
        folder.mkdir(parents=True, exist_ok=True)
        paths = [folder / f"{FIRST_SEED + 1000 * n}.json" for n in range(arguments.seeds)]
        for path in [] if arguments.report else paths:
            if 2 * sum(r["solved"] is False for r in finished(paths)) > len(paths):
                break  # the median is unsolved, whatever the other seeds do
            try:
                with FileLock(path.with_suffix(".lock"), blocking=False):
                    if not path.exists():
                        write_text(path, json.dumps(run(ROWS[name], int(path.stem))))
            except Timeout:
                continue
        if runs := finished(paths):
            print(summary(name, runs), flush=True)


if __name__ == "__main__":
    main()
