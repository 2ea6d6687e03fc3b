"""What an SAELens configuration says, and whether it fits a site of a model."""

import math
import os
import re
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

from hypotest.core.architecture import Architecture
from hypotest.core.errors import InputError
from hypotest.core.sites import KINDS, Site

ARCHITECTURES = ("standard", "topk", "jumprelu", "gated")
FILES = ("cfg.json", "sae_weights.safetensors")
HOOKS = {
    "resid": "hook_resid_pre",
    "mid": "hook_resid_mid",
    "mlp": "hook_mlp_out",
    "neurons": "mlp.hook_post",
    "attention": "hook_attn_out",
    "heads": "attn.hook_z",
    "head": "attn.hook_z",
}

_BLOCK = r"(?:\w+\.)*(?:blocks|layers|h)\.(\d+)"
_SPELLINGS: list[tuple[str, str, int]] = [  # what follows the block in a hook's name; its kind; layers to add
    (r"\.hook_(?:resid_pre|in)", "resid", 0),
    (r"(?:\.hook_(?:resid_post|out))?", "resid", 1),
    (r"\.(?:hook_mlp_out|mlp(?:\.hook_out)?)", "mlp", 0),
    (r"\.(?:hook_attn_out|(?:attn|self_attn|attention)(?:\.hook_out)?)", "attention", 0),
    (r"\.hook_resid_mid", "mid", 0),
    (r"\.mlp\.hook_post", "neurons", 0),
    (r"\.(?:attn\.)?hook_z", "heads", 0),
]


def site_of_hook(hook: str) -> Site | None:
    """The site for the name of a TransformerLens hook or a Hugging Face module; None if no SAE site matches."""
    for pattern, kind, later in _SPELLINGS:
        if match := re.fullmatch(_BLOCK + pattern, hook):
            return Site(kind, int(match[1]) + later)
    return None


def is_lens(source: Any) -> bool:
    return any(base.__module__.startswith("sae_lens.") for base in type(source).__mro__)


def name_of(source: Any) -> str:
    """Of an SAE or of transcoders, in any form."""
    if isinstance(source, list | tuple):
        return ", ".join(map(name_of, source))
    if isinstance(source, str | os.PathLike):
        return str(source)
    return source.label if isinstance(getattr(source, "label", None), str) else type(source).__name__


def setting(config: Mapping[str, Any], name: str) -> Any:
    """A value from the configuration's `metadata` or, as in older SAELens formats, from its top level."""
    return (config.get("metadata") or {}).get(name, config.get(name))


def hook_of(config: Mapping[str, Any]) -> str | None:
    return setting(config, "hook_name") or config.get("hook_point")


def lacks_scale(config: Mapping[str, Any]) -> bool:
    """Whether the input was multiplied by a constant in training, which is yet to be folded into the weights."""
    return config.get("normalize_activations") in (True, "expected_average_only_in")


def check_site(site: Site) -> None:
    if site.kind not in HOOKS:
        raise InputError(
            "an SAE reads the stream (resid8, resid8.mid), an MLP (m8, m8.neurons), an attention output (a8) or heads "
            f"(a8.z, a8.h3), not {site}."
        )


def hook_name(site: Site) -> str:
    """TransformerLens's name for a site. The residual stream is `hook_resid_post`, which the last layer has too."""
    check_site(site)
    if site.kind == "resid" and site.layer:
        return f"blocks.{site.layer - 1}.hook_resid_post"
    return f"blocks.{site.layer}.{HOOKS[site.kind]}"


def width_of(site: Site, architecture: Architecture) -> int:
    return math.prod(getattr(architecture, axis) for axis in KINDS[site.kind].axes)


def check_config(config: Mapping[str, Any], site: Site, width: int) -> None:
    if str(config.get("architecture")).endswith("transcoder"):
        raise InputError("this is a transcoder, not an SAE. Give it as transcoder= (--transcoder).")
    if (architecture := config.get("architecture", "standard")) not in ARCHITECTURES:
        raise InputError(f"the SAE's architecture is {architecture!r}. The known ones are {', '.join(ARCHITECTURES)}.")
    if hook := hook_of(config):
        if (own := site_of_hook(hook)) is None:
            raise InputError(
                f"the SAE reads {hook}, which is not the stream at a block, an MLP, its neurons, heads or an "
                "attention output."
            )
        if own.kind == "heads" and (head := setting(config, "hook_head_index")) is not None:
            own = Site("head", own.layer, head)
        if own != site.component:
            raise InputError(f"the SAE reads {hook}, which is the site {own}, not {site.component}.")
    if config.get("d_in", width) != width:
        raise InputError(f"the SAE reads vectors of width {config['d_in']}, and {site} has width {width}.")


def checked_value(value: Any) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"features are clamped to a finite number, not {value!r}.")
    return float(value)


def checked_features(features: Any, size: int, of: str = "SAE") -> tuple[int, ...]:
    """One feature index or several, as a tuple without repeats. Each must be below `size`."""
    features = features.tolist() if hasattr(features, "tolist") else features
    listed = list(features) if isinstance(features, Iterable) else [features]
    if not listed:
        raise InputError("there are no features to clamp.")
    for feature in listed:
        if not isinstance(feature, Integral) or not 0 <= int(feature) < size:
            raise InputError(f"the {of} has no feature {feature!r}: its features are 0 to {size - 1}.")
    return tuple(dict.fromkeys(map(int, listed)))
