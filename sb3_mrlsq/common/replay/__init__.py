"""Replay: how transitions are stored and sampled."""
