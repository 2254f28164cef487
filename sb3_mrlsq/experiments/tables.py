"""The tables of a report, in Markdown."""

from collections.abc import Sequence

import numpy as np

from sb3_mrlsq.experiments.scores import EnvResults
from sb3_mrlsq.experiments.statistics import Estimate, estimate_improvement, estimate_iqm, estimate_ratio
from sb3_mrlsq.integrations.markdown import table

Pair = tuple[str, str]
NOTHING = "–"


def env_table(results: EnvResults, keys: Sequence[str]) -> str:
    """Each arm's scores on one environment, and the last values of the logger keys."""
    logged = {key: results.logged(key) for key in keys}
    budget = results.scale.axis
    rows = []
    for arm, curves in results.curves.items():
        row = {"arm": arm, "runs": str(len(curves))}
        row |= {name: _interval(estimate_iqm([results.column(arm, name)])) for name in ("final", "greedy", "area", "drop")}
        reached = np.isfinite(results.column(arm, "steps_to_threshold")).sum()
        row["reached"] = NOTHING if np.isnan(results.scale.threshold) else f"{reached} of {len(curves)}"
        for name in (f"{budget}_to_threshold", "steps_to_threshold", "seconds_to_threshold", budget, "seconds"):
            row[name.replace("_", " ")] = number(np.median(results.column(arm, name)))
        for key, traces in logged.items():
            finals = np.array([trace.values[-1] for trace in traces.get(arm, [])])
            row[key] = _interval(estimate_iqm([finals])) if len(finals) else NOTHING
        rows.append(row)
    return _without_empty_columns(rows)


def overall_table(results: Sequence[EnvResults], arms: Sequence[str]) -> str:
    """Normalised scores over all the environments, for the arms that ran on each."""
    names = ("normalised_final", "area", "drop")
    return _without_empty_columns(
        [
            {"arm": arm} | {name.replace("_", " "): _interval(estimate_iqm(_strata(results, arm, name))) for name in names}
            for arm in arms
            if all(arm in env.curves for env in results)
        ]
    )


def comparison_table(results: Sequence[EnvResults], pairs: Sequence[Pair]) -> str:
    """The first arm of each pair against the second, over the given environments."""
    rows = []
    for arm, other in pairs:
        if all(arm in env.curves and other in env.curves for env in results):
            finals, areas = ([_strata(results, side, name) for side in (arm, other)] for name in ("final", "area"))
            figures = {
                "P(higher final)": _interval(estimate_improvement(*finals)),
                "P(larger area)": _interval(estimate_improvement(*areas)),
                "area ratio": _interval(estimate_ratio(*areas)),
            }
            if set(figures.values()) != {NOTHING}:
                rows.append({"arm": arm, "against": other} | figures)
    return _without_empty_columns(rows)


def number(value: float) -> str:
    """Three significant digits or so, and never an exponent."""
    if np.isnan(value):
        return NOTHING
    if np.isinf(value):
        return "never"
    decimals = (
        0 if abs(value) >= 100 or np.isclose(value, round(value)) else 1 if abs(value) >= 10 else 2 if abs(value) >= 0.1 else 3
    )
    return f"{value:,.{decimals}f}"


def _strata(results: Sequence[EnvResults], arm: str, name: str) -> list[np.ndarray]:
    return [env.column(arm, name) for env in results]


def _interval(estimate: Estimate) -> str:
    value, low, high = map(number, estimate)
    return value if NOTHING in (value, low, high) else f"{value} ({low} to {high})"


def _without_empty_columns(rows: list[dict[str, str]]) -> str:
    return table([{name: cell for name, cell in row.items() if any(other[name] != NOTHING for other in rows)} for row in rows])
