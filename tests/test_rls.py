"""The RLS equations against hand calculation and plain float64 references."""

import numpy as np
import pytest
import torch as th
from sklearn.linear_model import Ridge

from sb3_mrlsq.common.learning.heads import FullCovarianceRls, MeanFeatureRls
from sb3_mrlsq.common.maths import rls


def double(values):
    return th.tensor(values, dtype=th.float64)


def test_one_step_worked_by_hand():
    # Mean feature (1, 2) and P = I / 2 give v = (1/2, 1) and d = 1/2 + 2/5 * 5/2 = 3/2.
    # P' = 2 (I / 2 - 4/15 v v^T) = [[13, -4], [-4, 7]] / 15, and P' sgn(head) = (17, -11) / 15.
    rule = MeanFeatureRls(2, alpha=0.5, forgetting=0.5, k=0.4, l1=0.15)
    head = double([[1.0, -1.0]])
    gain = rule.step_(head, double([[0, 1], [2, 3]]), double([[3.0, 6.0]]), update=1)
    th.testing.assert_close(rule.root @ rule.root.T, double([[13, -4], [-4, 7]]) / 15)
    th.testing.assert_close(head, double([[1 - 1 - 0.17, -1 - 2 + 0.11]]))
    assert gain == pytest.approx(4 / 15 * 1.25**0.5)
    assert rule.trace() == pytest.approx(20 / 15)


@pytest.mark.parametrize("seed", range(6))
def test_rule_equals_the_printed_equations(seed):
    rng = np.random.default_rng(seed)
    n, n_actions, m = rng.integers(1, 9, 3)
    alpha, k, l1 = rng.uniform(0.05, 1, 3) * [1, 1, 0.01]
    forgetting = 1.0 if seed % 2 else 0.995
    theta, p = rng.normal(size=(n, n_actions)), alpha * np.eye(n)
    rule, head = MeanFeatureRls(n, alpha, forgetting, k, l1), double(theta.T)
    for update in range(1, 201):
        features, gradient = rng.normal(0.5, 1, (m, n)), rng.normal(size=(n, n_actions))
        mean = features.mean(0)
        v = p @ mean
        d = forgetting + k * v @ mean
        new_p = (p - k * np.outer(v, v) / d) / forgetting
        theta, p = theta - p @ gradient / d - l1 * new_p @ np.sign(theta), new_p
        rule.step_(head, double(features), double(gradient.T), update)
    np.testing.assert_allclose(head.T, theta, rtol=1e-8, atol=1e-10)
    np.testing.assert_allclose(rule.root @ rule.root.T, p, atol=1e-12)


def test_single_samples_give_ridge_regression():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(60, 5)), rng.normal(size=60)
    rule, head = MeanFeatureRls(5, alpha=0.25, forgetting=1.0, k=1.0, l1=0.0), th.zeros(1, 5, dtype=th.float64)
    for update, (row, target) in enumerate(zip(double(x), y, strict=True), 1):
        rule.step_(head, row[None], (head @ row - target) * row[None], update)
    np.testing.assert_allclose(head[0], Ridge(alpha=4, fit_intercept=False).fit(x, y).coef_, rtol=1e-9)


@pytest.mark.parametrize("forgetting", [1.0, 0.98])
def test_full_covariance_equals_its_recursion(forgetting):
    rng = np.random.default_rng(0)
    rule, information = FullCovarianceRls(4, 0.1, forgetting, 0.2, 0.0), 10 * np.eye(4)
    for update in range(1, 193):
        features = rng.normal(1, 1, (8, 4)).astype(np.float32)
        information = forgetting * information + (1 - forgetting) * 10 * np.eye(4) + 0.2 * features.T @ features / 8
        rule.step_(th.zeros(2, 4), th.tensor(features), th.zeros(2, 4), update)
        if update in (1, 2, 16, 64, 128, 192):
            ridge = 1e-3 * np.trace(information) / 4 * np.eye(4)
            np.testing.assert_allclose(rule.p, np.linalg.inv(information + ridge), rtol=1e-4, atol=1e-7)


def test_full_covariance_step_worked_by_hand():
    # step = (1, 2), slope = 2 + 8 = 10, curvature = (1 + 9) / 2 = 5: two thirds of the step are taken.
    head = double([[3.0, 0.0]])
    share = rls.full_covariance_step_(head, th.eye(2).double() / 2, double([[1, 0], [1, 1]]), double([[2.0, 4.0]]), l1=0.2)
    assert share == pytest.approx(2 / 3)
    th.testing.assert_close(head, double([[3 - 2 / 3 - 0.1, -4 / 3 + 0.1]]))


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_full_covariance_step_never_overshoots(scale):
    generator = th.Generator().manual_seed(0)
    features, targets = th.rand(16, 5, generator=generator) * scale, th.randn(16, 1, generator=generator)
    head, losses = th.zeros(1, 5), []
    for _ in range(30):
        errors = features @ head.T - targets
        losses.append(float(errors.square().mean()))
        rls.full_covariance_step_(head, th.eye(5), features, errors.T @ features / 16, 0.0)
    assert np.all(np.diff(losses) <= 1e-6)


def test_equation_44_worked_by_hand():
    th.testing.assert_close(rls.normalize_by_batch_mean(double([[0, 2], [4, 2]])), double([[0, 1], [2, 1]]))
    th.testing.assert_close(rls.normalize_by_batch_mean(double([[0, -2], [-4, 2]])), double([[0, -1], [-2, 1]]))
    assert not rls.normalize_by_batch_mean(th.zeros(2, 2)).any()


@pytest.mark.parametrize("rule_class", [MeanFeatureRls, FullCovarianceRls])
@pytest.mark.parametrize("forgetting", [1.0, 0.99, 0.5, 1e-3])
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_p_stays_positive_definite_and_bounded(rule_class, forgetting, scale):
    """With a dead, a constant and a repeated feature. benchmarks/rls_stability.py is the long form."""
    generator = th.Generator().manual_seed(0)
    rule = rule_class(6, 0.5, forgetting, 0.5, 0.0)
    for update in range(1, 1025):
        features = th.rand(4, 6, generator=generator)
        features[:, 0], features[:, 1], features[:, 2] = 0, 1, features[:, 3]
        rule.step_(th.zeros(2, 6), features * scale, th.zeros(2, 6), update)
    if rule_class is MeanFeatureRls:
        eigenvalues = th.linalg.svdvals(rule.root) ** 2
    else:
        assert th.equal(rule.p, rule.p.T)
        eigenvalues = th.linalg.eigvalsh(rule.p.double())
    assert 0 < eigenvalues.min() <= eigenvalues.max() <= 4 * 0.5 * (1 + 1e-6)
