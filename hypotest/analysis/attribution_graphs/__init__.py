"""Attribution graphs (Ameisen et al. 2025): the direct effects among transcoder features, in a frozen model."""

from hypotest.analysis.attribution_graphs.building import attribution_graph
from hypotest.analysis.attribution_graphs.fit import check_fits
from hypotest.analysis.attribution_graphs.graph import AttributionGraph

__all__ = ["AttributionGraph", "attribution_graph", "check_fits"]
