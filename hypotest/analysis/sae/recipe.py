"""The settings for training an SAE, and the call to SAELens's trainer."""

import io
import math
import sys
from collections.abc import Callable
from contextlib import redirect_stderr
from dataclasses import dataclass
from itertools import count
from typing import Any

import torch
from torch import Tensor

from hypotest.core.errors import InputError, choose

# For each architecture: SAELens's name for its sparsity, the default, and other settings that suit a short run.
SETTINGS: dict[str, tuple[str, float, dict[str, Any]]] = {
    "topk": ("k", 32, {}),
    "standard": ("l1_coefficient", 1.0, {}),
    "gated": ("l1_coefficient", 1.0, {}),
    "jumprelu": ("l0_coefficient", 1.0, {"jumprelu_sparsity_loss_mode": "tanh", "jumprelu_bandwidth": 2.0}),
}
BATCH, LEARNING_RATE = 256, 2e-3
MOST_FEATURES = 65536


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """`sparsity` is k for "topk", and otherwise the weight of the sparsity penalty. A step takes 256 tokens."""

    architecture: str = "topk"
    features: int = 1024
    sparsity: float | None = None
    steps: int = 400
    seed: int = 0

    def __post_init__(self) -> None:
        choose("SAE architecture", self.architecture, SETTINGS)
        for name, least, most in (("features", 1, MOST_FEATURES), ("steps", 1, 10**7), ("seed", 0, 2**32)):
            if not isinstance(value := getattr(self, name), int) or not least <= value <= most:
                raise InputError(f"{name} is a whole number from {least} to {most:,}, not {value!r}.")
        if not 0 < self.level < math.inf:
            raise InputError(f"sparsity is a number above 0, not {self.level!r}.")
        if self.architecture == "topk" and (self.level % 1 or self.level > self.features):
            raise InputError(f"a top-k SAE's sparsity is k, a whole number up to {self.features}, not {self.level:g}.")

    @property
    def level(self) -> float:
        """The sparsity, or the architecture's default."""
        return SETTINGS[self.architecture][1] if self.sparsity is None else self.sparsity


def fit(recipe: Recipe, values: Tensor, metadata: dict[str, Any]) -> Any:
    """Train on standardised vectors, and fold their mean and scale into the weights."""
    from sae_lens.registry import get_sae_training_class
    from sae_lens.saes.sae import SAEMetadata

    (mean, spread), device = moments(values), str(values.device)
    name, _, settings = SETTINGS[recipe.architecture]
    settings = settings | {name: int(recipe.level) if name == "k" else recipe.level}
    sae_class, config_class = get_sae_training_class(recipe.architecture)
    config = config_class(values.shape[1], recipe.features, device=device, metadata=SAEMetadata(**metadata), **settings)
    sae = run_trainer(recipe, lambda: sae_class(config), lambda rows: (values[rows] - mean) / spread, values)
    sae.fold_activation_norm_scaling_factor(1 / spread)
    sae.b_dec.data += mean
    return sae


def moments(values: Tensor) -> tuple[Tensor, float]:
    """The mean vector, and the standard deviation of all entries about it."""
    if not (spread := float(values.var(0, correction=0).mean().sqrt())) > 0:
        raise InputError("the site has the same value on every token, so there is nothing to train on.")
    return values.mean(0), spread


def run_trainer(recipe: Recipe, make: Callable[[], Any], batch: Callable[[Tensor], Tensor], values: Tensor) -> Any:
    """Train what `make` gives, on the `batch` for random rows of `values`. Both are called under the recipe's seed."""
    from sae_lens.config import LoggingConfig, SAETrainerConfig
    from sae_lens.training.sae_trainer import SAETrainer

    schedule = SAETrainerConfig(
        total_training_samples=recipe.steps * BATCH,
        train_batch_size_samples=BATCH,
        lr=LEARNING_RATE,
        lr_end=LEARNING_RATE / 10,
        lr_warm_up_steps=recipe.steps // 20,
        lr_decay_steps=recipe.steps // 4,
        device=str(values.device),
        logger=LoggingConfig(log_to_wandb=False),
    )
    batches = (batch(torch.randint(len(values), [BATCH])) for _ in count())
    bar = sys.stderr if sys.stderr.isatty() else io.StringIO()
    with torch.random.fork_rng(), torch.enable_grad(), redirect_stderr(bar):
        torch.manual_seed(recipe.seed)
        return SAETrainer(schedule, make(), batches).fit()
