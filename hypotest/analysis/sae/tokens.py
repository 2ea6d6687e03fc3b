"""A site's activations on a lab's prompts, one for each token."""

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


def tokens_at(lab: Lab, site: Site, on: str = "clean", gradients: bool = False) -> Tokens:
    """A site without a position means every token but the first, whose activations are outliers of very large norm."""
    values, places, read = [], [], lab.gradients if gradients else lab.read
    for part in lab.chunks():
        dense = read(site, on, part.rows)
        for index, row in enumerate(part.rows.tolist()):
            every = range(1, len(lab.prompts.encoded[row].prompts[on]))
            columns = list(every) if site.at is None else lab.prompts.indices(row, site.at, on)
            values.append(dense[index, columns] if dense.ndim == 3 else dense[index, None])
            places += [(row, column) for column in columns]
    if not places:
        raise InputError(f"the prompts have no token for {site}: the first is left out, unless a position names it.")
    return Tokens(torch.cat(values), *np.array(places).T)
