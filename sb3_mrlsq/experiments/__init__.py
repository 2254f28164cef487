"""Run studies of arms × environments × seeds, and report on them."""
