"""Edits that set a dictionary's features, or its error term, and leave the rest of the site as the model made it."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hypotest.analysis.sae.config import checked_features
from hypotest.analysis.sae.dictionary import Dictionary
from hypotest.core.edits import Edits, Transfer
from hypotest.core.sites import Site


@dataclass(frozen=True)
class Setting:
    """Move `features` to the value `to` or, without one, to the source's. `strength` is how far, for all or each.

    `error` is how far the error term goes to the source's. It is what the site holds besides its features: a skip
    connection is resampled with it, though zeroing keeps that and the decoder's bias. For controls, `along` names
    the features along whose decoder rows the changes are written, if not their own.
    """

    dictionary: Dictionary
    features: Sequence[int] = ()
    to: float | None = None
    _: KW_ONLY
    strength: Any = 1.0
    error: float = 0.0
    along: Sequence[int] = ()


def set_features(
    settings: Sequence[Setting],
    source: str | Edits = "corrupt",
    *,
    others: bool = False,
    seed: int | None = None,
    frozen: bool = False,
) -> list[Transfer]:
    """The edits at each site that the settings write to. A site has one dictionary.

    A later MLP that a cross-layer feature writes to would also respond to it, which would count it twice. So its error
    term is held at its unedited value, unless the edits are for a run whose MLPs are `frozen` anyway.

    `source` is "zero", a column of prompts, or the edits of another run. With `others`, all features that no setting
    names go to the source's too. With a `seed`, each change keeps its norm and takes a random direction.
    """
    for setting in settings:
        if len(setting.features):
            checked_features(setting.features, setting.dictionary.size, kind_of(setting.dictionary))
    writing: list[Any] = [setting.dictionary for setting in settings if others or len(setting.features)]
    later = {site: dictionary for dictionary in writing for site in dictionary.writes[1:] if not frozen}
    held = [Setting(dictionary.of_layer(site.layer), error=1.0) for site, dictionary in later.items()]
    return _transfers(held, (), False, None) + _transfers(settings, source, others, seed)


def _transfers(settings: Sequence[Setting], source: str | Edits, others: bool, seed: int | None) -> list[Transfer]:
    dictionaries = {setting.dictionary.site: setting.dictionary for setting in settings}
    moved = {setting.dictionary.site for setting in settings if others or len(setting.features)}
    edits = []
    for site in dict.fromkeys(s for d in dictionaries.values() for s in (d.writes if d.site in moved else [d.site])):
        error = max((setting.error for setting in settings if setting.dictionary.site == site), default=0.0)
        implied = dictionaries[site].writers if site in dictionaries and error != others else []
        writers = [w for w in ({writer.site: writer for writer in implied} | dictionaries).values() if site in w.writes]
        reads = list(dict.fromkeys([*(writer.reads for writer in writers), *[site] * bool(error)]))
        sourced = source != "zero" and (error or others or any(setting.to is None for setting in settings))
        addition = _Addition(site, writers, reads, settings, error, others)
        function = addition if seed is None else partial(_turned, addition, seed)
        edits.append(Transfer(reads, site, function, source if sourced else None, skip_first=site.at is None))
    return edits


def kind_of(dictionary: Dictionary) -> str:
    return "SAE" if dictionary.reads == dictionary.site else "transcoder"


@dataclass(frozen=True)
class _Addition:
    """What is added at `site`. Moving the error is moving the whole site, and all its features back."""

    site: Site
    writers: Sequence[Dictionary]
    reads: Sequence[Site]
    settings: Sequence[Setting]
    error: float
    others: bool

    def __call__(self, *given: Tensor) -> Tensor:
        flat = [values.flatten(1) for values in given]
        own, theirs = (dict(zip(self.reads, part, strict=False)) for part in (flat, flat[len(self.reads) :]))
        total = sum(self._written(writer, own[writer.reads], theirs.get(writer.reads)) for writer in self.writers)
        assert isinstance(total, Tensor)
        if self.error:
            dictionary = next(writer for writer in self.writers if writer.site == self.site)
            target = theirs[self.site] if theirs else dictionary.offset(own[dictionary.reads])
            total = total + self.error * (target - own[self.site])
        return total.reshape_as(given[0])

    def _written(self, dictionary: Dictionary, own: Tensor, theirs: Tensor | None) -> Tensor:
        settings = [s for s in self.settings if s.dictionary.site == dictionary.site and len(s.features)]
        named, rest = (
            sorted({int(f) for setting in settings for f in (*setting.features, *setting.along)}),
            self.others - self.error,
        )
        if not named and not rest:
            return torch.zeros_like(own)
        now = dictionary.encode(own, None if rest else named)
        apart = -now if theirs is None else dictionary.encode(theirs, None if rest else named) - now
        changes = rest * apart
        for setting in settings:
            columns, written = (
                now.new_tensor([int(f) if rest else named.index(f) for f in features], dtype=torch.long)
                for features in (setting.features, setting.along or setting.features)
            )
            way = apart[:, columns] if setting.to is None else setting.to - now[:, columns]
            changes = changes.index_add(
                1, written, now.new_tensor(setting.strength) * way - self.others * apart[:, columns]
            )
        if rest:
            named = (changes != 0).any(0).nonzero()[:, 0].tolist() or [0]
            changes = changes[:, named]
        return dictionary.written(own, named, changes)[dictionary.writes.index(self.site)]


def _turned(addition: _Addition, seed: int, *given: Tensor) -> Tensor:
    change, rng = addition(*given), addition.writers[0].lab.random("random change", seed, addition.site)
    direction = functional.normalize(change.new_tensor(rng.standard_normal(change[0].numel())), dim=0)
    return (change.flatten(1).norm(dim=-1, keepdim=True) * direction).reshape_as(change)
