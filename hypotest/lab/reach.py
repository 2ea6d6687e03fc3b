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


def reaches_answer(lab: View, patched: Sequence[Site]) -> bool:
    """Whether it reaches END in some prompt without crossing the patched sites."""
    architecture, chunk = lab.architecture, lab.prompts.chunk(tuple(lab.rows.tolist()))
    reached = lab.mask("DIFF" if lab.task.has_corrupt else None)
    free: dict[Point, Mask] = defaultdict(lambda: np.ones((*reached.shape, architecture.heads), bool))
    for site in patched:
        if point_of(site).kind != "neurons":
            free[point_of(site)][..., site.part] &= ~(
                lab.mask(site.at)[..., None] if site.unit is None else lab.mask(site.at)
            )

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
    return bool(stream[np.arange(len(stream)), chunk.ends].any())
