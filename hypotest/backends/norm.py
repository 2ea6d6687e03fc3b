"""A LayerNorm or an RMSNorm, taken apart: centre, divide by a scale, apply a gain, add a bias."""

import math

import torch
from torch import Tensor, nn

LARGE = 1e4


class Norm:
    """The parts are read from what the module does, as families store their gains in different forms.

    Where a family has no norm, the module is the identity: its gain and its scale are 1.
    """

    def __init__(self, module: nn.Module, width: int, device: torch.device) -> None:
        ones = torch.ones(width, dtype=torch.float32, device=device)
        self._scales = not isinstance(module, nn.Identity)
        signs = 1 - 2 * (ones.cumsum(0) % 2)
        self.bias: Tensor = module(0 * ones)
        self._centres = torch.allclose(module(ones), self.bias, atol=1e-3)
        self._epsilon = getattr(module, "eps", None) or getattr(module, "variance_epsilon", 1e-5)
        shrunk = math.sqrt(1 + self._epsilon / LARGE**2)  # by the epsilon, on an input of that size
        self.gain: Tensor = (module(LARGE * signs) - self.bias) * signs * shrunk if self._scales else ones

    def centred(self, x: Tensor) -> Tensor:
        """Less its mean, if this norm takes the mean away."""
        return x - x.mean(-1, keepdim=True) if self._centres else x

    def scale(self, stream: Tensor) -> Tensor:
        """[..., 1]."""
        if not self._scales:
            return torch.ones_like(stream[..., :1])
        return (self.centred(stream).square().mean(-1, keepdim=True) + self._epsilon).sqrt()

    def folded(self, weight: Tensor) -> Tensor:
        """A reader's weight [..., width] with the gain and the centring in it, which leaves only the scale."""
        return self.centred(weight * self.gain)

    def push_forward(self, changes: Tensor, stream: Tensor) -> Tensor:
        """To first order, what changes [..., tokens, width] of the input `stream` do to the output."""
        scale, changes = self.scale(stream), self.centred(changes)
        unit = self.centred(stream) / scale
        return (changes - unit * (changes * unit).mean(-1, keepdim=True)) * self.gain / scale

    def pull_back(self, gradients: Tensor, stream: Tensor) -> None:
        """Turn gradients [readers, tokens, width] at the output into those at the input `stream`, in place.

        They are right for centred changes of the stream, which are cheaper to centre than the gradients.
        """
        if not self._scales:
            return
        scale = self.scale(stream)
        unit = self.centred(stream) / scale
        gradients *= self.gain / scale
        along = (unit[:, None] @ gradients.permute(1, 2, 0)).permute(2, 0, 1)
        gradients.addcmul_(along, unit, value=-1 / unit.shape[-1])
