"""Finds an SAE: in a folder, in a release that SAELens lists, or in an object with `encode` and `decode`."""

import importlib.util
import json
import os
import re
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from hypotest.analysis.sae.config import check_config, check_site, checked_features, lacks_scale
from hypotest.analysis.sae.mismatches import mismatches, refuse
from hypotest.analysis.sae.releases import Release, listed_config, listed_scaling, resolved
from hypotest.core.architecture import Architecture
from hypotest.core.errors import InputError
from hypotest.core.input_files import read_text, reading
from hypotest.core.sites import Site
from hypotest.experiments.hypothesis import Hypothesis
from hypotest.lab.prompts import Prompts
from hypotest.models.source import model_name, open_tokenizer

FILES = ("cfg.json", "sae_weights.safetensors")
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
    check_config(config := known_config(source, site), site, architecture.width)
    if features and not callable(features) and "d_sae" in config:
        checked_features(features, config["d_sae"])


def check_use(source: Any, site: Site, hypothesis: Hypothesis) -> None:
    """Refuse an SAE that is known, without loading it, to be for another model or other prompts."""
    tokenizer = open_tokenizer(hypothesis.model, hypothesis.tokenizer, hypothesis.revision)
    prompts = Prompts(hypothesis.task, tokenizer, hypothesis.architecture.context)
    refuse(mismatches(known_config(source, site), site, model_name(hypothesis.model), prompts))


def known_config(source: Any, site: Site) -> Mapping[str, Any]:
    """As much of the SAE's configuration as can be known without loading it."""
    if isinstance(source := _source(source), Release):
        return listed_config(resolved(source, site))
    config = config_of(source) or {}
    if isinstance(source, Path) and lacks_scale(config):
        settings, factor = listed_scaling(source, config)
        return {**config, **({"normalize_activations": "none"} if factor else settings)}
    return config


def config_of(source: Any) -> Mapping[str, Any] | None:
    """The configuration of a folder or an SAELens object, or what is known of an SAE that is yet to be trained."""
    if any(base.__module__.startswith("sae_lens.") for base in type(source).__mro__):
        return source.cfg.to_dict()
    if not isinstance(source, Path):
        return getattr(source, "planned", None) if isinstance(source, os.PathLike) else None
    if not source.exists():
        raise InputError(f"there is no folder {source.absolute()}.")
    if missing := [name for name in FILES if not (source / name).is_file()]:
        raise InputError(f"{source} is not a folder that SAELens saved: it has no {' and no '.join(missing)}.")
    with reading(path := source / FILES[0], megabytes=10):
        text = read_text(path)
    try:
        config = json.loads(text)
    except ValueError as error:
        raise InputError(f"{path} is not JSON: {error}.") from error
    if not isinstance(config, dict) or not all(isinstance(config.get(key), int) for key in ("d_in", "d_sae")):
        raise InputError(f"{path} is not an SAELens configuration: it lacks d_in or d_sae.")
    return config


def name_of(source: Any) -> str:
    if isinstance(source, Release):
        return f"{source.name} {source.id or ''}".strip()
    return str(source) if isinstance(source, str | os.PathLike) else type(source).__name__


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

    settings, factor = listed_scaling(folder, config_of(folder) or {})

    def read(path: Path, device: str, cfg_overrides: dict[str, Any]) -> Any:
        return sae_lens_disk_loader(path, device, cfg_overrides | settings)

    sae = SAE.load_from_disk(folder, device=device, dtype="float32", converter=read)
    if factor and lacks_scale(sae.cfg.to_dict()):
        sae.fold_activation_norm_scaling_factor(factor)
    return sae


class Contents:
    """An SAE's weights and the chosen features, as a cache key for `Check.inputs`. They load only when it is hashed."""

    def __init__(self, source: Any, site: Site, features: Callable[[], Any]) -> None:
        self._source, self._site, self._features = source, site, features

    def __reduce__(self) -> tuple[Any, ...]:
        source = _source(self._source)
        weights = load(source, self._site).state_dict() if isinstance(source, Release) else None
        return list, ([source, weights, self._features()],)
