"""The built-in experiments. They use hypotest's public API alone, as any other plugin does."""

from hypotest_plugins.ablation import Ablation
from hypotest_plugins.activation_patching import ActivationPatching
from hypotest_plugins.attention_knockout import AttentionKnockout
from hypotest_plugins.causal_scrubbing import CausalScrubbing
from hypotest_plugins.interchange import Interchange
from hypotest_plugins.path_patching import PathPatching
from hypotest_plugins.sae_clamping import SAEClamping
from hypotest_plugins.steering import Steering

__all__ = [
    "Ablation",
    "ActivationPatching",
    "AttentionKnockout",
    "CausalScrubbing",
    "Interchange",
    "PathPatching",
    "SAEClamping",
    "Steering",
]
