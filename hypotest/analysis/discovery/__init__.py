"""Discovery: from a task to a hypothesis. It suggests one, and the verdict comes from other prompts."""

from hypotest.analysis.discovery.features import feature_graph
from hypotest.analysis.discovery.search import Discovery, discover, discover_features

__all__ = ["Discovery", "discover", "discover_features", "feature_graph"]
