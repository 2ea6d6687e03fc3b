"""Discovery: from a task to a hypothesis. It suggests one, and the verdict comes from other prompts."""

from hypotest.analysis.discovery.search import Discovery, discover

__all__ = ["Discovery", "discover"]
