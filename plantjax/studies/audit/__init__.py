"""Looks a data set over for what would make its scores untrue."""
