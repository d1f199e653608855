"""Masks as people save them: what a file holds, and what a data set's values mean."""
