"""Induction in Pythia-70m, a GPT-NeoX model. The heads that attend like induction heads are not those that copy."""

import networkx as nx

import hypotest as ht

task = ht.tasks.induction()

patched = nx.DiGraph()
patched.add_node("copying heads", components=["a3.h1", "a3.h3", "a3.h5", "a3.h6", "a4.h7"], at="END")

pythia_by_patching = ht.Hypothesis(
    "The five heads that a patching sweep ranks first, on 32 other prompts, carry the word to be copied.",
    model="EleutherAI/pythia-70m",
    task=task,
    graph=patched,
    claims=["contributes", "necessary"],
    found_on=range(32),
)

scored = nx.DiGraph()
scored.add_node("induction heads", components=["a3.h0", "a3.h1", "a3.h5", "a3.h6", "a4.h7"], at="END")

pythia_by_attention = ht.Hypothesis(
    "The five heads with the highest induction scores carry it, and do so better than other heads of their layers.",
    model="EleutherAI/pythia-70m",
    task=task,
    graph=scored,
    claims=["contributes", "necessary"],
    expect="falsified",
)
