"""Tasks by name."""

from plantjax.tasks.classify import Classify
from plantjax.tasks.count import Count
from plantjax.tasks.segment import Segment
from plantjax.tasks.task import Task

__all__ = ["TASKS", "Task"]

TASKS: dict[str, type[Task]] = {"classify": Classify, "segment": Segment, "count": Count}
