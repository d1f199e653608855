"""Checks a data set for problems that would make its scores misleading."""
