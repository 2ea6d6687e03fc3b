"""The built-in tasks."""

from hypotest.data.task import Task
from hypotest.tasks.generators import greater_than, induction, ioi

__all__ = ["Task", "greater_than", "induction", "ioi"]
