"""Which tokens the difference between clean and corrupt can reach, by the model's wiring alone."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from hypotest.backends.program import Mask, Point, point_of
from hypotest.core.sites import Site
from hypotest.lab.view import View

FOLLOWED = ("stream", "queries", "keys", "values", "patterns", "heads", "neurons", "mlp")


def follows(lab: View, sites: Sequence[Site]) -> bool:
    """Whether the model's wiring is known at these sites."""
    return lab.architecture.heads > 0 and all(point_of(site).kind in FOLLOWED for site in sites)


def token_embedding(lab: View, beside: Sequence[Site]) -> Site:
    """Where the tokens enter the model: before their positions are added, if the other sites need trace anyway."""
    if lab.architecture.heads and not any(site.path for site in beside):
        return Site("input")
    embedding = (model := lab.model.loaded).get_input_embeddings()
    return Site("module", path=next(path for path, module in model.named_modules() if module is embedding))


def reaches_answer(lab: View, patched: Sequence[Site], on: str) -> bool:
    """Whether it reaches END in at least half of the prompts `on` without crossing the patched sites."""
    architecture, chunk = lab.architecture, lab.prompts.chunk(tuple(lab.rows.tolist()), on)
    reached = lab.mask("DIFF" if lab.task.has_corrupt else "0:", on)
    free: dict[Point, Mask] = defaultdict(lambda: np.ones((*reached.shape, architecture.heads), bool))
    for site in patched:
        if point_of(site).kind != "neurons":
            where = lab.mask(site.at, on)
            free[point_of(site)][..., site.part] &= ~(where[..., None] if site.unit is None else where)

    def passing(kind: str, index: int, changed: Mask) -> Mask:
        """[rows, tokens, heads or 1]."""
        return changed & free.get(Point(kind, index), True)

    def attended(layer: int, changed: Mask) -> Mask:
        """The tokens that see a changed one."""
        seen = np.cumsum(changed.astype(int), axis=1)
        if window := architecture.window(layer):
            seen[:, window:] -= seen[:, :-window].copy()
        return seen > 0

    stream = reached[..., None]
    for layer in range(architecture.layers):
        stream = passing("stream", 2 * layer, stream)[..., :1]
        queries, keys, values = (passing(kind, layer, stream) for kind in ("queries", "keys", "values"))
        patterns = passing("patterns", layer, queries | attended(layer, keys))
        heads = passing("heads", layer, patterns | attended(layer, values))
        stream = passing("stream", 2 * layer + 1, stream | heads.any(axis=-1, keepdims=True))[..., :1]
    stream = passing("stream", 2 * architecture.layers, stream)[..., 0]
    return bool(stream[np.arange(len(stream)), chunk.ends].mean() >= 0.5)
