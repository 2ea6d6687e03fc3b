"""Finds an SAE: in a folder, in a release that SAELens lists, or in an object with `encode` and `decode`."""

import importlib.util
import os
import re
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from hypotest.analysis.sae import sparsify
from hypotest.analysis.sae.config import (
    FILES,
    check_config,
    check_site,
    checked_features,
    is_lens,
    lacks_scale,
    name_of,
    width_of,
)
from hypotest.analysis.sae.mismatches import mismatches, prompts_of, refuse
from hypotest.analysis.sae.releases import Release, listed_config, listed_scaling, resolved
from hypotest.analysis.sae.stored import settings_in
from hypotest.analysis.sae.transcoder_loading import contents, is_transcoder, transcoder_config
from hypotest.core.architecture import Architecture
from hypotest.core.errors import InputError
from hypotest.core.sites import Site
from hypotest.experiments.hypothesis import Hypothesis
from hypotest.models.source import model_name

_NAME = re.compile(r"\w[\w.-]*(?:/[\w.-]+)?")


def require_sae_lens() -> None:
    if importlib.util.find_spec("sae_lens") is None:
        raise InputError("this needs SAELens, which is hypotest's extra 'sae'. Run: pip install 'sae-lens>=6.45,<7'")


def load(source: Any, site: str | Site | None = None, device: str = "cpu") -> Any:
    """The SAELens SAE in a folder or a release, in fp32. An object with `encode` and `decode` is returned as it is."""
    source = _source(source)
    if not isinstance(source, os.PathLike | Release):
        return source
    from sae_lens import SAE

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\s*This SAE has non-empty model_from_pretrained_kwargs")
        try:
            if isinstance(source, Release):
                release = resolved(source, site)
                return SAE.from_pretrained(release.name, release.id, device=device, dtype="float32")
            return _from_folder(Path(source), device)
        except InputError:
            raise
        except Exception as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"SAELens cannot load {name_of(source)}: {type(error).__name__}: {cause}") from error


def validate(source: Any, site: Site, architecture: Architecture, features: Any = ()) -> None:
    """Check all that can be checked without loading, downloading or training anything."""
    check_site(site)
    architecture.check(site)
    check_config(config := known_config(source, site), site, width_of(site, architecture))
    if features and not callable(features) and "d_sae" in config:
        checked_features(features, config["d_sae"])


def check_use(source: Any, site: Site, hypothesis: Hypothesis) -> None:
    """Refuse an SAE that is known, without loading it, to be for another model or other prompts."""
    refuse(mismatches(known_config(source, site), site, model_name(hypothesis.model), prompts_of(hypothesis)))


def known_config(source: Any, site: Site) -> Mapping[str, Any]:
    """As much of the SAE's configuration as can be known without loading it."""
    if not isinstance(source, str) and is_transcoder(source):
        return {**transcoder_config(source), "architecture": "transcoder"}
    if isinstance(source := _source(source), Release):
        return listed_config(resolved(source, site))
    config = config_of(source) or {}
    if isinstance(source, Path) and lacks_scale(config):
        settings, factor = listed_scaling(source, config)
        return {**config, **({"normalize_activations": "none"} if factor else settings)}
    return config


def config_of(source: Any) -> Mapping[str, Any] | None:
    """The configuration of a folder or an SAELens object, or what is known of an SAE that is yet to be trained."""
    if is_lens(source):
        return source.cfg.to_dict()
    if not isinstance(source, Path):
        return getattr(source, "planned", None) if isinstance(source, os.PathLike) else None
    if not source.exists():
        raise InputError(f"there is no folder {source.absolute()}.")
    if (source / sparsify.WEIGHTS).is_file():
        return sparsify.read_config(source)
    if is_transcoder(source):
        return {"architecture": "transcoder"}
    if missing := [name for name in FILES if not (source / name).is_file()]:
        raise InputError(f"{source} is not a folder that SAELens saved: it has no {' and no '.join(missing)}.")
    config = settings_in(path := source / FILES[0])
    if not all(isinstance(config.get(key), int) for key in ("d_in", "d_sae")):
        raise InputError(f"{path} is not an SAELens configuration: it lacks d_in or d_sae.")
    return config


def _source(source: Any) -> Any:
    """A string becomes a `Release` if it looks like a release's name and no such folder exists; otherwise a path."""
    if isinstance(source, str):
        folder = Path(source).expanduser()
        source = Release(source) if _NAME.fullmatch(source) and not folder.exists() else folder
    if isinstance(source, os.PathLike | Release):
        require_sae_lens()
    elif not all(callable(getattr(source, method, None)) for method in ("encode", "decode")):
        raise InputError(
            f"an SAE is a folder, a release's name or an object with encode and decode, not {source!r:.60}."
        )
    return source


def _from_folder(folder: Path, device: str) -> Any:
    """A local copy of a published SAE gets the input scaling that `SAE.from_pretrained` would apply."""
    from sae_lens import SAE
    from sae_lens.loading.pretrained_sae_loaders import sae_lens_disk_loader

    if (folder / sparsify.WEIGHTS).is_file():
        return sparsify.load_sae(folder, device)
    settings, factor = listed_scaling(folder, config_of(folder) or {})

    def read(path: Path, device: str, cfg_overrides: dict[str, Any]) -> Any:
        return sae_lens_disk_loader(path, device, cfg_overrides | settings)

    sae = SAE.load_from_disk(folder, device=device, dtype="float32", converter=read)
    if factor and lacks_scale(sae.cfg.to_dict()):
        sae.fold_activation_norm_scaling_factor(factor)
    return sae


class Contents:
    """A dictionary's weights and the chosen features, as a key for `Check.inputs`. They are read when it is hashed."""

    def __init__(self, source: Any, site: Site, features: Callable[[], Any]) -> None:
        self._source, self._site, self._features = source, site, features

    def __reduce__(self) -> tuple[Any, ...]:
        if is_transcoder(self._source):
            return list, ([contents(self._source), self._features()],)
        source = _source(self._source)
        weights = load(source, self._site).state_dict() if isinstance(source, Release) else None
        return list, ([source, weights, self._features()],)
