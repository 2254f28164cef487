"""Versioned, atomic files that open without pickle."""
