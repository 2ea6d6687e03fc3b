"""Induction heads (Olsson et al. 2022): after "... A B ... A", they attend to B and copy it."""

import networkx as nx

import hypotest as ht

task = ht.tasks.induction()

graph = nx.DiGraph()
graph.add_node("induction heads", components=["a5.h1", "a5.h5", "a6.h9", "a7.h2", "a7.h10"], at="END")

induction_heads = ht.Hypothesis(
    "Five induction heads are needed to continue a repeated run of random words.",
    model="openai-community/gpt2",
    task=task,
    graph=graph,
    claims=["necessary"],
)

neighbours = nx.DiGraph()
neighbours.add_node("their neighbours", components=["a5.h2", "a5.h6", "a6.h8", "a7.h3", "a7.h9"], at="END")

induction_neighbours = ht.Hypothesis(
    "Decoy: five other heads of the same layers are needed for it.",
    model="openai-community/gpt2",
    task=task,
    graph=neighbours,
    claims=["necessary"],
    expect="falsified",
)
