"""What the libraries' files of transcoders have in common: hooks, and named tensors."""

from collections.abc import Mapping
from typing import Any

from hypotest.analysis.sae.transcoders import WEIGHTS, Transcoder
from hypotest.core.errors import InputError, choose, located

NORMALIZED = "ln2.hook_normalized"
READS = {"mlp.hook_in": "input", NORMALIZED: "normalized", "hook_resid_mid": "stream", "hook_mlp_in": "stream"}
BEFORE_POST_NORM = "mlp.hook_out"


def reads_of(config: Mapping[str, Any]) -> str:
    """What a transcoder with these hooks reads. `fold_ln` says that the norm's gain was moved into the MLP."""
    choose("input hook of a transcoder", config["hook_name"], READS)
    choose("output hook of a transcoder", config["hook_name_out"], ("hook_mlp_out", BEFORE_POST_NORM))
    reads = READS[config["hook_name"]]
    return "normalized" if reads == "input" and config.get("fold_ln") else reads


def assembled(tensors: Mapping[str, Any], names: Mapping[str, str], place: object, **settings: Any) -> Transcoder:
    """`names` maps a library's names to a transcoder's. Any other tensor could change the meaning, so it is refused."""
    with located(str(place)):
        if missing := [key for key, name in names.items() if name in WEIGHTS[:4] and key not in tensors]:
            raise InputError(f"it has no {' and no '.join(missing)}.")
        if others := sorted(set(tensors) - set(names)):
            raise InputError(f"it holds {others[0]!r}, which is no part of a transcoder in this format.")
        weights = {names[key]: tensor for key, tensor in tensors.items()}
        if len(weights["decoder"].shape) == 2:
            weights["decoder"] = weights["decoder"].unsqueeze(1)
        return Transcoder(**weights, **settings)
