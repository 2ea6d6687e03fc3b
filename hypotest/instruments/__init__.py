"""Reading instruments. Each takes a lab and returns a Readout. They suggest hypotheses, and never feed a verdict."""

from hypotest.instruments.nodes import attribute_nodes, first_order
from hypotest.instruments.probe import Probe, fit_probe
from hypotest.instruments.readout import Readout

__all__ = ["Probe", "Readout", "attribute_nodes", "first_order", "fit_probe"]
