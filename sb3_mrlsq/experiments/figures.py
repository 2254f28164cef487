"""Draw a panel for each environment, with each arm's interquartile mean and its interval."""

import math
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter
from matplotlib.typing import LineStyleType

from sb3_mrlsq.common.storage.atomic import atomic_write
from sb3_mrlsq.experiments.scores import Axis, Trace
from sb3_mrlsq.experiments.statistics import iqm_band

AXIS_LABELS: dict[Axis, str] = {"steps": "environment steps", "episodes": "episodes", "seconds": "wall-clock seconds"}
POINTS = 200
COLUMNS = 3
# The ten strong colours first, then their pale partners.
COLOURS = [colormaps["tab20"](index) for index in (*range(0, 20, 2), *range(1, 20, 2))]
LINE_STYLES: tuple[LineStyleType, ...] = ("-", "--", ":", "-.")

# Environment -> arm -> runs.
Panels = dict[str, dict[str, list[Trace]]]


# Names are shown as typed, even with dollar signs.
@rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False})
def draw(path: Path, quantities: dict[str, Panels], arms: Sequence[str], axis: Axis) -> None:
    """
    Write a PNG in which colours tell arms apart and line styles tell quantities apart.

    :param arms: All arms of the study, so that each has one colour in every figure.
    """
    envs = list(dict.fromkeys(env for panels in quantities.values() for env in panels))
    columns = 2 if len(envs) == 4 else min(len(envs), COLUMNS)
    rows = math.ceil(len(envs) / columns)
    figure = Figure(figsize=(max(4.6 * columns, 6.5), 3.3 * rows + 0.7), layout="constrained")
    colours = dict(zip(arms, cycle(COLOURS)))
    styles = dict(zip(quantities, cycle(LINE_STYLES)))
    drawn = set()
    for index, env in enumerate(envs, 1):
        axes = figure.add_subplot(rows, columns, index, title=env, xlabel=AXIS_LABELS[axis], ylabel=", ".join(quantities))
        for quantity, panels in quantities.items():
            for arm, traces in panels.get(env, {}).items():
                _plot(axes, traces, axis, colours[arm], styles[quantity])
                drawn.add(arm)
        axes.set_xlim(left=0)
        axes.grid(alpha=0.25)
        if axis == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    legend = [(arm, Line2D([], [], color=colours[arm])) for arm in arms if arm in drawn]
    if len(quantities) > 1:
        legend += [(quantity, Line2D([], [], color="black", linestyle=style)) for quantity, style in styles.items()]
    labels, handles = zip(*legend, strict=True)
    figure.legend(handles, labels, loc="outside lower center", ncols=columns + 2, frameon=False)
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=110)


def _plot(axes: Axes, traces: list[Trace], axis: Axis, colour: tuple, style: LineStyleType) -> None:
    """Draw from where every run has a value to where half of the runs have ended."""
    start = max(trace.positions[axis][0] for trace in traces)
    end = max(start, np.median([trace.ends[axis] for trace in traces]))
    points = np.linspace(start, end, POINTS)
    if axis == "episodes":
        points = np.unique(points.round())
    value, low, high = iqm_band(np.array([trace.at(axis, points) for trace in traces]))
    axes.plot(points, value, color=colour, linestyle=style, linewidth=1.6, marker="o" if start == end else "")
    axes.fill_between(points, low, high, color=colour, alpha=0.15, linewidth=0)
