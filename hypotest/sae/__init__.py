"""Sparse autoencoders: load or train one, attach it to a site, and clamp its features."""

from hypotest.sae.attached import Attached, attach
from hypotest.sae.fidelity import Fidelity, explained_variance, fidelity
from hypotest.sae.loading import Contents, Release, load, validate
from hypotest.sae.matching import Matching

__all__ = [
    "Attached",
    "Contents",
    "Fidelity",
    "Matching",
    "Release",
    "attach",
    "explained_variance",
    "fidelity",
    "load",
    "validate",
]
