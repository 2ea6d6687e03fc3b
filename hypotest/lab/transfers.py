"""A Transfer as ops: some keep what they read, and later ones add its function of that."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from hypotest.backends.program import At, Mask, Op, Reading, point_of
from hypotest.core.edits import Transfer
from hypotest.core.errors import InputError
from hypotest.lab.prompt_batch import PromptBatch
from hypotest.lab.sources import on_site, source_values


def tokens_of(batch: PromptBatch, edit: Transfer) -> Mask:
    batch.lab.check([*edit.reads, *edit.writes])
    where = batch.where(edit.writes[0].at)
    return where & (batch.chunk.positions > 0) if edit.skip_first else where


def transfer_ops(batch: PromptBatch, edit: Transfer, theirs: Sequence[Reading] = (), held: bool = False) -> list[Op]:
    """`theirs` holds the source's values, if that is an edited run. If `held`, it reads the unedited run."""
    if not (where := tokens_of(batch, edit)).any():
        return []
    names = [batch.on] * held + ([edit.source] if isinstance(edit.source, str) else [])
    fixed = [source_values(batch, name, point_of(site)) for name in names for site in edit.reads]
    state, written = _State(batch, edit, fixed, theirs), {point_of(site) for site in edit.writes}
    ops = [
        Op(point, where, partial(state.read, number), where, reads=True, last=point not in written)
        for number, point in enumerate(() if held else map(point_of, edit.reads))
    ]
    return ops + [on_site(site, where, partial(state.write, number, held)) for number, site in enumerate(edit.writes)]


class _State:
    """What one run has read so far, and what it has yet to add."""

    def __init__(self, batch: PromptBatch, edit: Transfer, fixed: Sequence[Tensor], theirs: Sequence[Reading]) -> None:
        self.batch, self.edit, self.fixed, self.theirs = batch, edit, fixed, theirs
        self.seen: dict[int, Tensor] = {}
        self.additions: dict[int, Tensor] = {}

    def read(self, number: int, values: Tensor, at: At) -> None:
        self.seen[number] = values
        if len(self.seen) == len(self.edit.reads):
            own = [self.seen.pop(number) for number in range(len(self.edit.reads))]
            self.additions = dict(enumerate(self._computed(own, at)))
            self.at = at

    def write(self, number: int, held: bool, values: Tensor, at: At) -> Tensor:
        if held:
            return values + self._computed([], at)[number]
        if number not in self.additions:
            raise InputError(f"a Transfer cannot write {self.edit.writes[number]}, which comes before what it reads.")
        addition = self.additions.pop(number)
        if not all(map(torch.equal, at, self.at)):
            places = torch.arange(len(addition), device=addition.device)
            addition = addition[places.new_zeros(self.batch.chunk.real.shape).index_put_(self.at, places)[at]]
        return values + addition

    def _computed(self, own: list[Tensor], at: At) -> list[Tensor]:
        edit = self.edit
        given = [*own, *(dense[at] for dense in self.fixed), *(reading.select(at) for reading in self.theirs)]
        result = edit.function(*(x[:, edit.reads[n % len(edit.reads)].part] for n, x in enumerate(given)))
        shapes = [[len(at[0]), *self.batch.shape(site)] for site in edit.writes]
        if isinstance(result, Tensor):
            result = [result] if [list(result.shape)] == shapes else list(torch.atleast_1d(result))
        if not isinstance(result, list | tuple) or [list(getattr(x, "shape", ())) for x in result] != shapes:
            sites = ", ".join(map(str, edit.writes))
            raise InputError(
                f"Transfer to {sites}: the function must return a tensor for each, of the shapes {shapes}."
            )
        return [addition.to(given[0]) for addition in result]
