"""Reading instruments. Each takes a lab and returns a Readout. They suggest hypotheses, and never feed a verdict."""

from hypotest.analysis.instruments.attention import (
    attention_between,
    attention_pattern,
    duplicate_token_scores,
    induction_scores,
    previous_token_scores,
)
from hypotest.analysis.instruments.direct import attribute_logits
from hypotest.analysis.instruments.edges import attribute_edges
from hypotest.analysis.instruments.features import attribute_features
from hypotest.analysis.instruments.knockout import knock_out_heads, knock_out_layers
from hypotest.analysis.instruments.lens import lens_tokens, logit_lens, tuned_lens
from hypotest.analysis.instruments.lens_fitting import fit_tuned_lens
from hypotest.analysis.instruments.neurons import attribute_neurons
from hypotest.analysis.instruments.nodes import attribute_nodes, first_order
from hypotest.analysis.instruments.probe import Probe, fit_probe
from hypotest.analysis.instruments.probing import probe_layers
from hypotest.analysis.instruments.progress import show_progress
from hypotest.analysis.instruments.readout import Readout
from hypotest.analysis.instruments.steering import steer_layers
from hypotest.analysis.instruments.sweeps import patch_by_position, patch_heads, patch_mlps, patch_paths, patch_stream
from hypotest.analysis.instruments.tracing import causal_trace
from hypotest.analysis.instruments.weights import (
    HeadWeights,
    composition_scores,
    copying_scores,
    head_weights,
    ov_circuit,
    qk_circuit,
)

__all__ = [
    "HeadWeights",
    "Probe",
    "Readout",
    "attention_between",
    "attention_pattern",
    "attribute_edges",
    "attribute_features",
    "attribute_logits",
    "attribute_neurons",
    "attribute_nodes",
    "causal_trace",
    "composition_scores",
    "copying_scores",
    "duplicate_token_scores",
    "first_order",
    "fit_probe",
    "fit_tuned_lens",
    "head_weights",
    "induction_scores",
    "knock_out_heads",
    "knock_out_layers",
    "lens_tokens",
    "logit_lens",
    "ov_circuit",
    "patch_by_position",
    "patch_heads",
    "patch_mlps",
    "patch_paths",
    "patch_stream",
    "previous_token_scores",
    "probe_layers",
    "qk_circuit",
    "show_progress",
    "steer_layers",
    "tuned_lens",
]
