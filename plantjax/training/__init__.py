"""From a config to a finished run. Start at `experiment.run`."""
