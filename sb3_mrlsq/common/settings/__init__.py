"""Default settings and their checks."""
