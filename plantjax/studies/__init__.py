"""Hyperparameter sweeps, statistical comparisons of runs, and the data audit."""
