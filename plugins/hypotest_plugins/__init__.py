"""The built-in experiments. They use hypotest's public API alone, as any other plugin does."""

from hypotest_plugins.ablation import Ablation
from hypotest_plugins.activation_patching import ActivationPatching
from hypotest_plugins.path_patching import PathPatching

__all__ = [
    "Ablation",
    "ActivationPatching",
    "PathPatching",
]
