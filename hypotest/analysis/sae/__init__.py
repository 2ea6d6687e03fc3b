"""Sparse autoencoders and transcoders: load or train one, attach it to a site, and clamp its features."""

from hypotest.analysis.sae.attached import Attached, attach
from hypotest.analysis.sae.attached_transcoder import attach_transcoder
from hypotest.analysis.sae.config import name_of
from hypotest.analysis.sae.dictionary import Dictionary
from hypotest.analysis.sae.features import Candidate, Example, candidates
from hypotest.analysis.sae.loading import Contents, check_use, load, validate
from hypotest.analysis.sae.matching import Matching
from hypotest.analysis.sae.quality import Fidelity, explained_variance, fidelity
from hypotest.analysis.sae.recipe import Recipe
from hypotest.analysis.sae.reconstruction import error, reconstruction, splice
from hypotest.analysis.sae.releases import Release
from hypotest.analysis.sae.setting import Setting, set_features
from hypotest.analysis.sae.texts import text_lab
from hypotest.analysis.sae.tokens import flat
from hypotest.analysis.sae.training import Fit, Trained, train
from hypotest.analysis.sae.transcoder_checks import check_transcoder_use, validate_transcoder
from hypotest.analysis.sae.transcoder_loading import is_transcoder, load_transcoders
from hypotest.analysis.sae.transcoder_training import TrainedTranscoders, train_transcoders
from hypotest.analysis.sae.transcoders import Transcoder, Transcoders

__all__ = [
    "Attached",
    "Candidate",
    "Contents",
    "Dictionary",
    "Example",
    "Fidelity",
    "Fit",
    "Matching",
    "Recipe",
    "Release",
    "Setting",
    "Trained",
    "TrainedTranscoders",
    "Transcoder",
    "Transcoders",
    "attach",
    "attach_transcoder",
    "candidates",
    "check_transcoder_use",
    "check_use",
    "error",
    "explained_variance",
    "fidelity",
    "flat",
    "is_transcoder",
    "load",
    "load_transcoders",
    "name_of",
    "reconstruction",
    "set_features",
    "splice",
    "text_lab",
    "train",
    "train_transcoders",
    "validate",
    "validate_transcoder",
]
