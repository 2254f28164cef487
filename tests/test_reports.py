import numpy as np
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from scipy import stats

from sb3_mrlsq.experiments.curve import Curve, Provenance, Series, Settings, read_curve, write_curve
from sb3_mrlsq.experiments.report import load_results, main, write_report
from sb3_mrlsq.experiments.statistics import estimate_improvement, estimate_iqm, estimate_ratio
from sb3_mrlsq.experiments.study import curve_path, read_study

PROVENANCE = Provenance(commit="abc", uncommitted_changes=False, versions={}, processor="x", cores=2, threads=1, device="cpu")


def series(values, steps):
    return Series.from_points([(step, step / 100, value) for step, value in zip(steps, values, strict=True)])


def store(
    folder,
    arm,
    seed,
    returns,
    steps=(10, 20, 30, 40),
    env="E",
    evaluations=((), ()),
    logged=None,
    end=50,
    duration=0.5,
    **settings,
):
    curve = Curve(
        settings=Settings(algo="dqn", env=env, **{"hyperparams": {}} | settings),
        seed=seed,
        provenance=PROVENANCE,
        steps=end,
        seconds=duration,
        returns=series(returns, steps),
        evaluations=series(*evaluations),
        logged={key: series(values, steps) for key, values in (logged or {}).items()},
    )
    path = curve_path(folder / "study", env, arm, seed)
    write_curve(path, curve)
    assert read_curve(path) == curve


def study(folder, lines="", arms="{a: {algo: dqn}, b: {algo: dqn}}", envs="[E]", seeds=1):
    path = folder / "study.yml"
    path.write_text(f"envs: {envs}\nseeds: {seeds}\narms: {arms}\n{lines}")
    return path


def scores(folder, lines, **options):
    return load_results(read_study(study(folder, lines)), folder / "study", **options)["E"].scores.set_index("arm")


def test_the_iqm_is_the_mean_of_the_middle_half_of_all_runs():
    assert estimate_iqm([np.array([-1000, 1, 4, 9]), np.array([0, 2, 3, 1000])]).value == 2.5


def test_runs_are_resampled_within_their_environment():
    assert estimate_iqm([np.zeros(4), np.ones(4)]) == (0.5, 0.5, 0.5)


def test_the_interval_is_the_percentile_bootstrap_s():
    # Three runs have no tails to trim. A resample is all zeros with probability 8/27, and all nines with 1/27 > 2.5%.
    assert estimate_iqm([np.array([0, 0, 9])]) == (3, 0, 9)
    # The IQM of n standard normal values has a standard error of about 1.093 / sqrt(n).
    _, low, high = estimate_iqm([stats.norm.ppf((np.arange(400) + 0.5) / 400)])
    assert (low, high) == pytest.approx((-1.96 * 1.093 / 20, 1.96 * 1.093 / 20), rel=0.1)


def test_a_single_run_has_no_interval():
    assert estimate_iqm([np.array([2.0])]) == pytest.approx((2, np.nan, np.nan), nan_ok=True)


def test_the_probability_of_improvement_averages_mann_whitney_over_environments():
    random = np.random.default_rng(0)
    ours, theirs = ([random.integers(5, size=size).astype(float) for size in sizes] for sizes in ((6, 3), (4, 9)))
    expected = np.mean([stats.mannwhitneyu(x, y).statistic / (len(x) * len(y)) for x, y in zip(ours, theirs, strict=True)])
    assert estimate_improvement(ours, theirs).value == pytest.approx(expected)


def test_a_ratio_needs_a_positive_divisor():
    assert estimate_ratio([np.full(3, 3.0)], [np.full(2, 2.0)]) == (1.5, 1.5, 1.5)
    assert np.isnan(estimate_ratio([np.ones(3)], [np.full(2, -1.0)])).all()
    assert np.isnan(estimate_ratio([np.ones(3)], [np.array([0, 0, 0.01])])).all()
    assert estimate_ratio([np.ones(1)], [np.full(1, 4.0)]).value == 0.25


def test_scores_worked_by_hand(tmp_path):
    # Means of two: 90, 50, 45, 70, 40. The first window is not full, so it is neither the peak nor a crossing.
    store(tmp_path, "a", 0, [90, 10, 80, 60, 20], steps=[5, 10, 30, 40, 45])
    row = scores(tmp_path, "window: 2\nthreshold: 60\nscore_range: [20, 120]").loc["a"]
    area = (10 * 90 + 20 * 50 + 10 * 45 + 5 * 70 + 5 * 40) / 50
    assert row[["final", "normalised_final", "area", "drop"]].tolist() == pytest.approx([40, 0.2, (area - 20) / 100, 0.3])
    assert row[["steps_to_threshold", "episodes_to_threshold", "seconds_to_threshold"]].tolist() == [40, 4, 0.4]


def test_a_run_shorter_than_the_window_reaches_no_threshold(tmp_path):
    store(tmp_path, "a", 0, [8, 8, 8, 8])
    assert scores(tmp_path, "window: 4\nthreshold: 5").loc["a", "steps_to_threshold"] == 40
    assert scores(tmp_path, "window: 5\nthreshold: 5").loc["a", "steps_to_threshold"] == np.inf
    assert "a on E: 1 runs have too few episodes" in write_report(tmp_path / "study.yml").read_text()


def test_without_a_threshold_no_run_is_said_to_miss_it(tmp_path):
    store(tmp_path, "a", 0, [1, 2, 3, 4])
    report = write_report(study(tmp_path, "window: 1\nbaseline: b")).read_text()
    assert "never" not in report and "0 of 1" not in report


def test_seeds_are_pooled_if_their_time_limits_made_no_difference(tmp_path):
    path = study(tmp_path, seeds=2)
    store(tmp_path, "a", 0, [1, 2, 3, 4], duration=5, seconds=6)
    store(tmp_path, "a", 1, [1, 2, 3, 4], duration=9, seconds=9)
    assert len(load_results(read_study(path), tmp_path / "study")["E"].scores) == 2
    store(tmp_path, "a", 0, [1, 2, 3, 4], duration=6, seconds=6)
    with pytest.raises(ValueError, match="seconds: 6 -> 9"):
        write_report(path)


def test_the_default_scale_spans_the_study_and_the_threshold_is_the_baseline_s_final_score(tmp_path):
    store(tmp_path, "a", 0, [-9, -8, -7, -6])
    store(tmp_path, "b", 0, [-7, -5, -1, -5])
    table = scores(tmp_path, "window: 1\nbaseline: b")
    assert table["normalised_final"].tolist() == [3 / 8, 4 / 8]
    assert table["steps_to_threshold"].tolist() == [np.inf, 20]


def test_an_arm_that_ends_at_the_threshold_leaves_the_others_scores_alone(tmp_path):
    store(tmp_path, "a", 0, [0, 0, 4, 8])
    store(tmp_path, "b", 0, [0, 4], steps=[10, 20], end=20, goal={"score": 4, "window": 1})
    arms = "{a: {algo: dqn}, b: {algo: dqn, until_threshold: true}}"
    path = study(tmp_path, "window: 1\nthreshold: 4", arms)
    table = load_results(read_study(path), tmp_path / "study")["E"].scores
    expected = [[8, (10 * 4 + 10 * 8) / 50 / 8, 0, 30], [np.nan, np.nan, np.nan, 20]]
    np.testing.assert_allclose(table[["final", "area", "drop", "steps_to_threshold"]], expected)
    report = write_report(path).read_text()
    assert "against" not in report and "set to end" not in report
    report = write_report(study(tmp_path, "window: 1\nthreshold: 6", arms)).read_text()
    assert "b on E was set to end at a mean of 4 over 1" in report


def test_an_episode_budget_weighs_episodes_equally(tmp_path):
    store(tmp_path, "a", 0, [0, 0, 4, 8], steps=[1, 1, 2, 50], episodes=4)
    assert scores(tmp_path, "window: 1\nepisodes: 4").loc["a", "area"] == 3 / 8


def test_greedy_scores_come_from_the_evaluations(tmp_path):
    store(tmp_path, "a", 0, [1, 1, 1, 1], evaluations=([0, 10, 6], [0, 25, 50]), evaluate_every=25)
    assert scores(tmp_path, "", greedy=True).loc["a", ["final", "area", "drop"]].tolist() == pytest.approx([6, 0.5, 0.4])
    store(tmp_path, "b", 0, [1, 1, 1, 1])
    with pytest.raises(ValueError, match="b ran on E without it"):
        scores(tmp_path, "", greedy=True)


def test_a_report_has_tables_figures_and_warnings_and_keeps_names_as_text(tmp_path, monkeypatch):
    odd = "_<b>$\\k$|*x*"
    for env in "EF":
        for seed in range(2):
            store(tmp_path, "a", seed, [0, 0, 4, 4], env=env)
            store(tmp_path, odd, seed, [0, 8, 8, 8], env=env, logged={"value/predicted": [1, 2, 3, 7]})
    lines = "window: 1\nlog: [value/predicted, value/absent]"
    path = study(tmp_path, lines, f"{{a: {{algo: dqn}}, '{odd}': {{algo: dqn}}}}", "[E, F]", seeds=3)
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda self, *args, **kwargs: (figures.append(self), save(self, *args, **kwargs)))
    report = write_report(path).read_text()
    page = MarkdownIt("commonmark").enable("table").render(report).replace("\n", "")
    escaped = "_&lt;b&gt;$\\k$|*x*"
    # Areas: 20 steps at 1/2 and 30 steps at 1, of 50.
    assert f"<td>{escaped}</td><td>a</td><td>1 (1 to 1)</td><td>1 (1 to 1)</td><td>3 (3 to 3)</td>" in page
    assert f"<td>{escaped}</td><td>2</td><td>8 (8 to 8)</td><td>0.60 (0.60 to 0.60)</td><td>0 (0 to 0)</td>" in page
    assert "<td>2 of 2</td><td>20</td><td>0.20</td><td>50</td><td>0.50</td><td>7 (7 to 7)</td>" in page
    assert "a on F lacks seeds 2" in page and "No run logged value/absent" in page and "8 runs: commit abc" in page
    pictures = sorted(file.name for file in (tmp_path / "study").glob("*.png"))
    assert pictures == ["episodes.png", "logged-value.png", "seconds.png", "steps.png"]
    assert [label.get_text() for label in figures[0].legends[0].texts] == ["a", odd]
    ends = [figure.axes[0].lines[-1].get_xydata()[-1].tolist() for figure in figures]
    assert ends == [[50, 8], [4, 8], [0.5, 8], [50, 7]]


def test_seeds_with_different_settings_are_not_pooled(tmp_path):
    store(tmp_path, "a", 0, [1, 2, 3, 4], hyperparams={"gamma": 0.5, "max_grad_norm": np.inf})
    store(tmp_path, "a", 1, [1, 2, 3, 4], hyperparams={"gamma": 0.9, "max_grad_norm": np.inf})
    with pytest.raises(SystemExit, match=r"different settings: gamma: 0.5 -> 0.9\. Run"):
        main([str(study(tmp_path, seeds=2))])


def test_a_study_that_has_not_run(tmp_path):
    with pytest.raises(SystemExit, match="holds no run of this study"):
        main([str(study(tmp_path))])
