"""Draws a run of `snake-article` beside the published points.

python examples/snake_article_curve.py RUN FILE.svg
"""

import sys

import matplotlib.pyplot as plt
from matplotlib.ticker import EngFormatter

from simyard.checkpoints import Checkpoint
from simyard.evaluation import EvalConfig, evaluate
from simyard.runs import Run
from simyard.store import StorePath
from simyard.targets import load_checkpoint_target

PUBLISHED_SCORES = {5e6: 73.5, 15e6: 192.8, 30e6: 267.1}  # greedy scores, by env steps
EVAL_CONFIG = EvalConfig(episodes=32, seed=1)

run, greedy_scores = Run.open(StorePath.from_location(sys.argv[1])), {}
for update in run.list_updates():
    checkpoint = Checkpoint.load(run.get_checkpoint_path(update))
    score = evaluate(load_checkpoint_target("", checkpoint, None, {}), EVAL_CONFIG).metrics["score"]
    greedy_scores[checkpoint.metadata.steps] = score
    print(checkpoint.metadata.steps, score)
training_scores = {
    row["steps"]: row["episodes/score"] for row in run.read_history() if "episodes/score" in row
}

plt.rcParams |= {"font.size": 9, "svg.fonttype": "none"}
figure, axes = plt.subplots(figsize=(6.4, 3.2), layout="constrained")
axes.plot(training_scores.keys(), training_scores.values(), linewidth=1, label="here, in training")
axes.plot(
    greedy_scores.keys(),
    [score.mean for score in greedy_scores.values()],
    "o",
    label="here, greedy",
)
lows = [score.low for score in greedy_scores.values()]
highs = [score.high for score in greedy_scores.values()]
axes.vlines(list(greedy_scores), lows, highs, "C1")
axes.plot(
    PUBLISHED_SCORES.keys(),
    PUBLISHED_SCORES.values(),
    "s",
    color="black",
    label="published, greedy",
)
axes.set_yscale("symlog", linthresh=1)
axes.set(xscale="log", xlabel="env steps", ylabel="score", ylim=(0, 400))
axes.xaxis.set_major_formatter(EngFormatter(sep=""))
axes.yaxis.set_major_formatter("{x:g}")
axes.spines[["top", "right"]].set_visible(False)
axes.legend(frameon=False)
figure.savefig(sys.argv[2], metadata={"Date": None})
