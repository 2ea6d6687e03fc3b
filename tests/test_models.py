"""Real checkpoints of each family against their own forward pass."""

import networkx as nx
import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import hypotest as ht
from plain import Plain

NEO = "EleutherAI/gpt-neo-125m"


@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilgpt2",
        "EleutherAI/pythia-70m",
        pytest.param("HuggingFaceTB/SmolLM2-135M-Instruct", marks=pytest.mark.slow),
        pytest.param(NEO, marks=pytest.mark.slow),
    ],
)
def test_a_checkpoint_gives_the_values_of_plain_hooks(name):
    prompts = [
        ("The capital of France is", "The capital of Italy is"),
        ("In France, the capital is", "In Italy, the capital is"),
    ]
    task = ht.Task([{"clean": a, "corrupt": b, "answer": " Paris", "foil": " Rome"} for a, b in prompts])
    labs = [ht.Lab(name, task, backend=backend) for backend in ("auto", "trace")]
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="eager").eval()
    plain = Plain(model, labs[0].model.tokenizer, task)
    for edits in ([], [ht.Patch("m0@DIFF"), ht.Patch("a3.h1", "zero")], [ht.PatchPath("m0", "a4@END", "kv")]):
        np.testing.assert_allclose([lab.run(edits) for lab in labs], [plain.run(edits)] * 2, atol=5e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "heads"),
    [
        (NEO, ["a8.h0", "a8.h1", "a8.h8", "a10.h0", "a10.h11", "a11.h2"]),
        ("EleutherAI/pythia-160m", ["a4.h10", "a5.h0", "a8.h2", "a8.h10", "a9.h8", "a10.h1"]),
    ],
)
def test_heads_for_induction_survive(name, heads):
    """They are the six of highest attribution on eight exploration rows."""
    graph = nx.DiGraph()
    graph.add_node("heads", components=heads, at="END")
    options = {"model": name, "task": ht.tasks.induction(), "graph": graph, "claims": ["contributes", "necessary"]}
    assert ht.run(ht.Hypothesis("They copy the next word.", **options)).verdict == ht.Verdict.SURVIVED
