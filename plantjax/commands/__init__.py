"""A module for each command, with a `run(args)`. Only the one that is asked for is imported."""
