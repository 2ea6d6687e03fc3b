"""How the use of an SAE differs from its training, as far as its configuration tells."""

from collections.abc import Mapping
from typing import Any

from hypotest.analysis.sae.config import lacks_scale, setting
from hypotest.core.errors import InputError
from hypotest.core.sites import Site
from hypotest.experiments.hypothesis import Hypothesis
from hypotest.lab.prompts import Prompts
from hypotest.models.names import short_name
from hypotest.models.source import open_tokenizer


def mismatches(config: Mapping[str, Any], site: Site, model: str, prompts: Prompts) -> list[str]:
    """Messages that each continue "the SAE ...". A setting that the configuration lacks is not checked."""
    found, rows = [], prompts.encoded
    if (trained_on := setting(config, "model_name")) and short_name(str(trained_on)) != short_name(model):
        found.append(f"was trained on {trained_on}, and the model is {model}")
    if (bos := setting(config, "prepend_bos")) is not None and any(row.bos != bos for row in rows):
        had, has = ("with", "lack") if bos else ("without", "have")
        found.append(f"was trained {had} a BOS token, and the prompts {has} one (see the task's bos=, or --no-bos)")
    if context := setting(config, "context_size"):
        reached = [
            max(prompts.indices(index, site.at), default=0) + 1 if site.at else row.length
            for index, row in enumerate(rows)
        ]
        if max(reached) > context:
            place = prompts.task.place(reached.index(max(reached)))
            found.append(f"was trained on contexts of {context} tokens, and {site} needs {max(reached)} in {place}")
    if lacks_scale(config):
        found.append(
            "was trained on scaled input, and its weights do not hold the factor (for a release's SAE, give the "
            "release's name, or keep the name that its folder has there)"
        )
    return found


def prompts_of(hypothesis: Hypothesis) -> Prompts:
    tokenizer = open_tokenizer(hypothesis.model, hypothesis.tokenizer, hypothesis.revision)
    return Prompts(hypothesis.task, tokenizer, hypothesis.architecture.context)


def refuse(found: list[str], kind: str = "SAE") -> None:
    if found:
        raise InputError(
            f"the {kind} {'; it '.join(found)}. To use it all the same, pass insist=True to SAEClamping or "
            f"ht.sae.{'attach' if kind == 'SAE' else 'attach_transcoder'}, or --insist on the command line."
        )
