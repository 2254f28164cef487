"""Train, tune and play these algorithms with rl-zoo3."""

from sb3_mrlsq.integrations.zoo.registration import register

__all__ = ["register"]
