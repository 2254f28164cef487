"""
Check that P stays positive definite and bounded over a long run of awkward features.

The features are dead, constant, repeated, and scaled from 1e-6 to 1e6, all at once.
"""

import argparse

import torch as th

from sb3_mrlsq.common.learning.heads import RLS_RULES, MeanFeatureRls

ALPHA = 0.5
SCALES = th.tensor([0, 1, 1, 1, 1e-6, 1e-3, 1e3, 1e6])
BLOCK = 10_000


def run(covariance: str, forgetting: float, n_updates: int) -> tuple[float, float]:
    """The lowest and highest eigenvalue that P had after any block of updates."""
    rule = RLS_RULES[covariance](len(SCALES), ALPHA, forgetting, 0.5, 0.0)
    head, gradient = th.zeros(2, 1, len(SCALES))
    lowest, highest = th.inf, 0.0
    for start in range(0, n_updates, BLOCK):
        block = th.rand(BLOCK, 4, len(SCALES)) * SCALES
        block[..., 1], block[..., 2] = 1, block[..., 3]
        for update, features in enumerate(block, start + 1):
            rule.step_(head, features, gradient, update)
        if isinstance(rule, MeanFeatureRls):
            eigenvalues = th.linalg.svdvals(rule.root) ** 2
        else:
            assert th.equal(rule.p, rule.p.T)
            eigenvalues = th.linalg.eigvalsh(rule.p.double())
        assert 0 < eigenvalues.min() <= eigenvalues.max() <= 4.001 * ALPHA, (start, eigenvalues)
        lowest, highest = min(lowest, eigenvalues.min().item()), max(highest, eigenvalues.max().item())
    return lowest, highest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=10_000_000)
    parser.add_argument("--forgetting", type=float, nargs="+", default=[1.0, 0.998, 0.001])
    parser.add_argument("--covariance", choices=RLS_RULES, nargs="+", default=list(RLS_RULES))
    arguments = parser.parse_args()
    th.set_num_threads(1)
    th.manual_seed(0)
    with th.inference_mode():
        for forgetting in arguments.forgetting:
            for covariance in arguments.covariance:
                lowest, highest = run(covariance, forgetting, arguments.updates)
                print(f"{covariance}, forgetting {forgetting}: eigenvalues from {lowest:.1e} to {highest:.1e}", flush=True)


if __name__ == "__main__":
    main()
