"""``sb3-mrlsq report``: draw a study's figures and write its tables, from its curves alone."""

import argparse
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from urllib.parse import quote

from sb3_mrlsq.common.storage.atomic import atomic_write
from sb3_mrlsq.experiments.curve import Curve, Provenance, read_curve
from sb3_mrlsq.experiments.figures import AXIS_LABELS, draw
from sb3_mrlsq.experiments.scores import EnvResults
from sb3_mrlsq.experiments.statistics import CONFIDENCE
from sb3_mrlsq.experiments.study import Study, curve_path, read_study, results_folder
from sb3_mrlsq.experiments.tables import comparison_table, env_table, number, overall_table
from sb3_mrlsq.integrations.markdown import text
from sb3_mrlsq.integrations.zoo.commands import short_errors


def load_results(study: Study, folder: Path, greedy: bool = False) -> dict[str, EnvResults]:
    """The results of each environment that has any. ``EnvResults.scores`` is a table with a row for each run."""
    results = {}
    for env in study.envs:
        curves = {arm: runs for arm in study.arms if (runs := _read_runs(study, folder, env, arm, greedy))}
        if curves:
            results[env] = EnvResults(study, env, curves, greedy)
    if not results:
        raise ValueError(f"{folder} holds no run of this study with a finished episode. Run `sb3-mrlsq experiment` first.")
    return results


def write_report(study_file: str | Path, folder: str | Path | None = None, *, greedy: bool = False) -> Path:
    """
    Write ``report.md`` and its figures into the study's folder, and give the path of the former.

    :param greedy: Score the periodic greedy evaluations instead of the training episodes. File names start with "greedy-".
    """
    study_file = Path(study_file)
    study, folder = read_study(study_file), results_folder(study_file, folder)
    results = load_results(study, folder, greedy)
    prefix = "greedy-" if greedy else ""
    blocks = [
        f"# {text(study_file.stem)}",
        f"Scores are interquartile means over runs, with {CONFIDENCE:.0%} bootstrap intervals. Steps, episodes and seconds "
        "are medians. Area and drop (from peak to final) are in normalised scores.",
        "\n".join(f"- **{text(warning)}**" for warning in _warnings(study, results)),
        *_tables(study, results, greedy),
        "## Figures",
        *(f"![{text(name)}]({quote(name)})" for name in _draw_figures(study, results, folder, prefix)),
        "## Code and hardware",
        "\n".join(_provenance(results)),
    ]
    path = folder / f"{prefix}report.md"
    with atomic_write(path) as file:
        file.write(("\n\n".join(filter(None, blocks)) + "\n").encode())
    return path


def _read_runs(study: Study, folder: Path, env: str, arm: str, greedy: bool) -> list[Curve]:
    paths = [curve_path(folder, env, arm, seed) for seed in study.seeds]
    curves = [read_curve(path) for path in paths if path.exists()]
    time_limit = next((curve.settings.seconds for curve in curves if curve.ran_out_of_time), None)
    for curve in curves:
        if changes := curves[0].settings_under(time_limit).changes_to(curve.settings_under(time_limit)):
            raise ValueError(
                f"Seeds {curves[0].seed} and {curve.seed} of {arm} on {env} had different settings: {'; '.join(changes)}. "
                "Run the study with --redo changed."
            )
        if greedy and not curve.settings.evaluate_every:
            raise ValueError(f"A greedy report needs runs with evaluate_every, and {arm} ran on {env} without it.")
    for first, second in combinations(curves, 2):
        if changes := first.changes_in_effect(second):
            raise ValueError(
                f"Seeds {first.seed} and {second.seed} of {arm} on {env} had different defaults: {'; '.join(changes)}. "
                "Repeat the outdated runs with --redo all; --arms, --envs and --seeds choose which."
            )
    return [curve for curve in curves if curve.returns.values]


def _warnings(study: Study, results: dict[str, EnvResults]) -> Iterator[str]:
    """A missing run may be one that diverged, and leaving it out would flatter its arm."""
    for env in study.envs:
        for arm in study.arms:
            curves = results[env].curves.get(arm, []) if env in results else []
            if missing := sorted(set(study.seeds) - {curve.seed for curve in curves}):
                seeds = ", ".join(map(str, missing))
                yield f"{arm} on {env} lacks seeds {seeds}: not run, failed, or without a finished episode."
            if short := sum(len(curve.returns.values) < (curve.settings.episodes or 0) for curve in curves):
                yield f"{arm} on {env}: {short} runs used up their steps or seconds before their episodes."
            if unsettled := sum(not trace.is_full for trace in (results[env].traces[arm] if curves else [])):
                yield f"{arm} on {env}: {unsettled} runs have too few episodes to fill the window and reach a threshold."
            task, goal = study.task(env), curves[0].settings.goal if curves else None
            if goal and (goal.score, goal.window) != (task.threshold, task.window):
                yield f"{arm} on {env} was set to end at a mean of {goal.score:g} over {goal.window}, not at this threshold."
    for key in study.log:
        if not any(env.logged(key) for env in results.values()):
            yield f"No run logged {key}."


def _tables(study: Study, results: dict[str, EnvResults], greedy: bool) -> Iterator[str]:
    if len(results) > 1:
        everywhere = list(results.values())
        yield from ("## All environments", overall_table(everywhere, list(study.arms)))
        yield comparison_table(everywhere, study.comparisons)
    for name, env in results.items():
        scale = env.scale
        score = "greedy evaluation" if greedy else f"mean return of the last {env.task.window} training episodes"
        yield f"## {text(name)}"
        yield (
            f"Score: the {score}. Normalised 0 is {number(scale.low)} and 1 is {number(scale.high)}. "
            f"Area: over the first {number(scale.horizon)} {scale.axis}. Threshold: {number(scale.threshold)}."
        )
        yield from (env_table(env, study.log), comparison_table([env], study.comparisons))


def _draw_figures(study: Study, results: dict[str, EnvResults], folder: Path, prefix: str) -> Iterator[str]:
    arms = list(study.arms)
    returns = {"greedy return" if prefix else "return": {name: env.traces for name, env in results.items()}}
    for axis in AXIS_LABELS:
        draw(folder / f"{prefix}{axis}.png", returns, arms, axis)
        yield f"{prefix}{axis}.png"
    # Keys of one section, such as value/predicted and value/realised, share a figure.
    sections: dict[str, dict] = {}
    for key in study.log:
        if panels := {name: traces for name, env in results.items() if (traces := env.logged(key))}:
            sections.setdefault(quote(key.partition("/")[0]), {})[key] = panels
    for section, quantities in sections.items():
        draw(folder / f"logged-{section}.png", quantities, arms, "steps")
        yield f"logged-{section}.png"


def _provenance(results: dict[str, EnvResults]) -> Iterator[str]:
    curves = (curve for env in results.values() for runs in env.curves.values() for curve in runs)
    origins = (". Resumed with ".join(map(_describe, [curve.provenance, *curve.resumed_with])) for curve in curves)
    for origin, count in Counter(origins).items():
        yield f"- {count} runs: {text(origin)}"


def _describe(origin: Provenance) -> str:
    commit = (origin.commit or "unknown")[:12] + (" with uncommitted changes" if origin.uncommitted_changes else "")
    versions = ", ".join(f"{name} {version}" for name, version in origin.versions.items())
    return (
        f"commit {commit}; {origin.processor}, threads {origin.threads} of {origin.cores}, device {origin.device}; {versions}"
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("sb3-mrlsq report", description="Draw a study's figures and print its tables.")
    parser.add_argument("study_file", help="the YAML file that `sb3-mrlsq experiment` ran")
    parser.add_argument("-f", "--folder", help="where its curves are (default: the study file's path without its suffix)")
    parser.add_argument("--greedy", action="store_true", help="score the greedy evaluations, not the training episodes")
    with short_errors("report"):
        path = write_report(**vars(parser.parse_args(argv)))
    print(f"{path.read_text(encoding='utf-8')}\nWrote {path} and its figures.")
