"""Tasks by name."""

from plantjax.tasks.classify import Classify
from plantjax.tasks.task import Task

TASKS: dict[str, type[Task]] = {"classify": Classify}
