"""Real checkpoints of each family against their own forward pass."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import hypotest as ht
from plain import Plain


@pytest.mark.parametrize(
    "name", ["distilbert/distilgpt2", "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M-Instruct"]
)
def test_a_checkpoint_gives_the_values_of_plain_hooks(name):
    prompts = [
        ("The capital of France is", "The capital of Italy is"),
        ("In France, the capital is", "In Italy, the capital is"),
    ]
    task = ht.Task([{"clean": a, "corrupt": b, "answer": " Paris", "foil": " Rome"} for a, b in prompts])
    lab = ht.Lab(name, task)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="eager").eval()
    plain = Plain(model, lab.model.tokenizer, task)
    for edits in ([], [ht.Patch("m0@DIFF"), ht.Patch("a3.h1", "zero")], [ht.PatchPath("m0", "a4@END", "kv")]):
        np.testing.assert_allclose(lab.run(edits), plain.run(edits), atol=5e-3)
