"""A direction in the residual stream, as a hypothesis states it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hypotest.core.errors import InputError
from hypotest.core.ordering import in_fixed_order
from hypotest.data.prompts import checked_prompt


@dataclass(frozen=True, eq=False)
class Direction:
    """A direction to steer along: fitted on clean against corrupt prompts, fitted on two sets of texts, or given.

    A text may also be a chat or token ids. `method` is "means" (the difference of the class means) or "probe" (a
    linear probe's weights).
    """

    positive: Sequence[Any] = ()
    negative: Sequence[Any] = ()
    method: str = "means"
    vector: Any = None

    def __post_init__(self) -> None:
        if self.method not in ("means", "probe"):
            raise InputError(f"a Direction's method is 'means' or 'probe', not {self.method!r}.")
        if isinstance(self.positive, str) or isinstance(self.negative, str):
            raise InputError("a Direction's positive and negative are lists of texts, not single texts.")
        if bool(len(self.positive)) != bool(len(self.negative)):
            raise InputError("a Direction needs both positive and negative texts, or neither.")
        if self.vector is not None and len(self.positive):
            raise InputError("a Direction takes a vector or texts to fit one on, not both.")
        for side in ("positive", "negative"):
            texts = in_fixed_order(getattr(self, side))
            object.__setattr__(
                self, side, tuple(checked_prompt(f"each of a Direction's {side}", text) for text in texts)
            )

    @property
    def given(self) -> np.ndarray | None:
        """`vector` as an array."""
        vector = self.vector.detach().cpu().float() if hasattr(self.vector, "detach") else self.vector
        try:
            return None if vector is None else np.asarray(vector, np.float32)
        except (TypeError, ValueError):
            raise InputError(f"a Direction's vector holds numbers, not {vector!r:.60}.") from None

    @property
    def key(self) -> tuple[object, object]:
        """What the history tells directions apart by."""
        vector = None if self.given is None else self.given.tolist()
        return (sorted(map(str, self.positive)), sorted(map(str, self.negative)), self.method), vector
