"""Draws the README's chart."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib import pyplot

GREY, BLUE = "#9aa0a6", "#1f77b4"


def draw(path: Path, panels: Mapping[str, Mapping[str, float]], highlight: str) -> None:
    """`panels` has each contender's figure, under the panel's title."""
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "pgfresh", "font.size": 10}
    figure, axes = pyplot.subplots(1, len(panels), figsize=(9, 2.1), sharey=True, layout="constrained")
    for axis, (title, values) in zip(axes, panels.items(), strict=True):
        colours = [BLUE if name == highlight else GREY for name in values]
        axis.bar_label(axis.barh(list(values), list(values.values()), color=colours), fmt="%.3g", padding=3)
        axis.set_title(title, loc="left", fontsize=10)
        axis.set(xticks=[], xlim=(0, 1.2 * max(*values.values(), 1)))
        axis.tick_params(length=0)
        axis.spines[["top", "right", "bottom"]].set_visible(False)
    axes[0].invert_yaxis()
    figure.savefig(path, metadata={"Date": None, "Creator": None})
