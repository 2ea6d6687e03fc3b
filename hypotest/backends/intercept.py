"""Steps in between an attention module and the function that it calls on its queries, keys and values."""

import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from torch import Tensor

from hypotest.models.family import Family

IMPLEMENTATION = "hypotest"

# Queries, keys and values [sequences, heads, tokens, head width] and a mask, to the heads' outputs in that shape and
# the attention weights.
Attend = Callable[[Tensor, Tensor, Tensor, Any], tuple[Tensor, Any]]


@contextmanager
def intercepted(attention: Any, family: Family, function: Callable[..., tuple[Tensor, Any]]) -> Iterator[None]:
    """Meanwhile the module calls `function(own, queries, keys, values, mask)`, where `own` is its usual Attend.

    Grouped keys and values are spelt out for each head. The function also gets the module's keywords, such as scaling.
    """
    before = dict(vars(attention))
    intercept(attention, family, function)
    try:
        yield
    finally:
        vars(attention).clear()
        vars(attention).update(before)


def intercept(attention: Any, family: Family, function: Callable[..., tuple[Tensor, Any]]) -> None:
    """The same, for good."""
    if family.attend:
        vars(attention)[family.attend] = partial(function, getattr(attention, family.attend))
        return
    from transformers import AttentionInterface  # slow to import, and not needed for planning

    AttentionInterface.register(IMPLEMENTATION, _interface)
    config = copy.copy(attention.config)  # the model's own stays as it is, and so do the masks that it makes
    config._attn_implementation = IMPLEMENTATION
    vars(attention).update(config=config, num_key_value_groups=1, hypotest_function=function)


def _interface(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any) -> tuple[Tensor, Any]:
    def own(*tensors: Any) -> tuple[Tensor, Any]:
        eager = inspect.unwrap(type(module).forward).__globals__["eager_attention_forward"]
        heads, weights = eager(module, *tensors, **options)
        return heads.transpose(1, 2), weights

    if (sharing := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(sharing, dim=1), value.repeat_interleave(sharing, dim=1)
    heads, weights = module.hypotest_function(own, query, key, value, mask, **options)
    return heads.transpose(1, 2), weights
