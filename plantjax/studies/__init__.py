"""Sweeps over settings, and comparisons that say what the runs can and cannot show."""
