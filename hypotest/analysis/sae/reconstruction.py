"""What a dictionary makes of its site's values, and the error that it leaves."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from hypotest.analysis.sae.coders import PIECE
from hypotest.analysis.sae.dictionary import Dictionary
from hypotest.analysis.sae.tokens import Tokens, flat, tokens_at_each
from hypotest.core.edits import Edit, Transfer
from hypotest.core.sites import Site
from hypotest.lab.lab import Lab


def reconstruction(dictionary: Dictionary, values: Mapping[Site, Tensor]) -> Tensor:
    """[tokens, width], from the values [tokens, width] at the `reads` of each of `dictionary.writers`."""
    parts = (
        torch.cat([writer.output(piece, dictionary.site.layer) for piece in values[writer.reads].split(PIECE)])
        for writer in dictionary.writers
    )
    return sum(parts, next(parts))


def splice(dictionary: Dictionary) -> Edit:
    """The edit that puts the reconstruction in place of the site's values."""
    site = dictionary.site
    reads = list(dict.fromkeys([*(writer.reads for writer in dictionary.writers), site]))

    def less_error(*given: Tensor) -> Tensor:
        values = {read: flat(value, read) for read, value in zip(reads, given, strict=True)}
        return (reconstruction(dictionary, values) - values[site]).reshape_as(given[-1])[None]

    return Transfer(reads, site, less_error, skip_first=site.at is None)


def error(dictionary: Dictionary, lab: Lab | None = None, on: str = "clean") -> Tokens:
    """The site's values less their reconstruction, on the prompts of `lab` or else of the dictionary's own lab."""
    sites = [dictionary.site, *(writer.reads for writer in dictionary.writers)]
    tokens = dict(zip(sites, tokens_at_each(dictionary.lab if lab is None else lab, sites, on), strict=True))
    own = tokens[dictionary.site]
    return replace(own, values=own.values - reconstruction(dictionary, {s: t.values for s, t in tokens.items()}))
