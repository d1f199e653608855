"""What is known of each photo. `Target` is the interface, and each kind has a file."""

from plantjax.data.targets.target import Format, Labelled, SplitCounts, Target

__all__ = ["Format", "Labelled", "SplitCounts", "Target"]
