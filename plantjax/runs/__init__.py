"""The run folder, and using it: load, predict, score, explain, export and report."""
