"""Tasks: the prompts on which a hypothesis is tested."""

from hypotest.tasks.generators import greater_than, induction, ioi
from hypotest.tasks.task import Task

__all__ = ["Task", "greater_than", "induction", "ioi"]
