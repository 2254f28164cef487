"""Feature extractors, the Q-network and the policies."""
