"""A site's activations on a lab's prompts, one for each token."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hypotest.core.errors import InputError
from hypotest.core.sites import Site
from hypotest.lab.lab import Lab


@dataclass(frozen=True)
class Tokens:
    """`values` is [tokens, d_model]. `rows` has each token's row of the task, and `columns` its index in the prompt."""

    values: Tensor
    rows: np.ndarray
    columns: np.ndarray

    def share_of_prompts(self, marked: Tensor) -> float:
        """The share of the prompts that have a marked token."""
        return len(set(self.rows[marked.cpu().numpy()])) / len(set(self.rows))


def flat(values: Tensor, site: Site) -> Tensor:
    """What a lab gives for a site, with one vector for each token: a9.z's heads are laid end to end.

    `reshape_as` undoes it.
    """
    return values.flatten(-2) if site.kind == "heads" else values


def tokens_at(lab: Lab, site: Site, on: str = "clean", gradients: bool = False) -> Tokens:
    """A site without a position means every token but the first, whose activations are outliers of very large norm."""
    return tokens_at_each(lab, [site], on, gradients)[0]


def tokens_at_each(lab: Lab, sites: Sequence[Site], on: str = "clean", gradients: bool = False) -> list[Tokens]:
    """The same for several sites at one position, in one pass."""
    chunks, places, at, read = [], [], sites[0].at, lab.gradients if gradients else lab.read
    for part in lab.chunks():
        found = []
        for index, row in enumerate(part.rows.tolist()):
            every = range(1, len(lab.prompts.encoded[row].prompts[on]))
            found += [(index, row, column) for column in (every if at is None else lab.prompts.indices(row, at, on))]
        indices, _, columns = torch.tensor(found, dtype=torch.long).reshape(-1, 3).T
        dense = map(flat, read(sites, on, part.rows), sites)
        chunks.append([values[indices, columns] if values.ndim == 3 else values[indices] for values in dense])
        places += found
    if not places:
        raise InputError(
            f"the prompts have no token for {sites[0]}: the first is left out, unless a position names it."
        )
    return [Tokens(torch.cat(parts), *np.array(places).T[1:]) for parts in zip(*chunks, strict=True)]
