"""Bridges to the ecosystem: Atari, rl-zoo3 and the Hugging Face Hub."""
