"""The parts of an update: heads, targets and the optimiser."""
