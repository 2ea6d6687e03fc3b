"""A linear probe for two classes, fitted in closed form on any number of label sets at once."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hypotest.core.errors import InputError


@dataclass(frozen=True)
class Probe:
    """`weight` [..., width] points towards the class marked 1. The leading axes are those of the label sets."""

    weight: Tensor
    bias: Tensor

    def scores(self, x: Tensor) -> Tensor:
        """[..., examples] for `x` [examples, width]: near 1 for the class marked 1, and near -1 for the other."""
        return self.weight @ x.to(self.weight).T + self.bias[..., None]

    def predict(self, x: Tensor) -> Tensor:
        return self.scores(x) > 0


def fit_probe(x: Any, labels: Any, penalty: float = 0.1) -> Probe:
    """Ridge regression from `x` [examples, width] to `labels` [..., examples], which are 0 and 1, or booleans.

    The penalty is a share of the features' mean variance, so the scale of `x` does not matter. As it grows, the weight
    turns towards the difference of the two classes' means.
    """
    x = torch.as_tensor(x).detach().double()
    labels = torch.as_tensor(labels, device=x.device)
    if x.ndim != 2 or labels.shape[-1:] != x.shape[:1] or len(x) < 2:
        raise InputError(
            "a probe takes x [examples, width] and labels [..., examples], for 2 examples or more, not "
            f"{list(x.shape)} and {list(labels.shape)}."
        )
    if ((labels != 0) & (labels != 1)).any():
        raise InputError("a probe's labels are 0 and 1, or booleans. For more classes, give one label set for each.")
    if not penalty > 0:
        raise InputError(f"a probe's penalty is a number above 0, not {penalty!r}.")
    centre, targets = x.mean(0), 2 * labels.double().reshape(-1, len(x)).T - 1
    x, offset = x - centre, targets.mean(0)
    ridge = penalty * len(x) * (float(x.square().mean()) or 1.0) * torch.eye(min(x.shape)).to(x)
    if len(x) < x.shape[1]:
        weight = x.T @ torch.linalg.solve(x @ x.T + ridge, targets - offset)
    else:
        weight = torch.linalg.solve(x.T @ x + ridge, x.T @ (targets - offset))
    sets = labels.shape[:-1]
    return Probe(weight.T.reshape(*sets, -1).float(), (offset - centre @ weight).reshape(sets).float())
