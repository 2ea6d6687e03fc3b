"""What do greater-than's heads carry? If it is the start year alone, any prompt with that year can stand in."""

import networkx as nx

import hypotest as ht

task = ht.tasks.greater_than()

graph = nx.DiGraph()
graph.add_node("input", at="YY", depends_on=["YY"])
graph.add_node("year features", components=["a0.h1", "a0.h3", "a0.h5"], at="YY", depends_on=["YY"])
graph.add_node(
    "year movers",
    components=["a5.h1", "a5.h5", "a6.h9", "a7.h10", "a8.h8", "a8.h11", "a9.h1"],
    at="END",
    depends_on=["YY"],
)
graph.add_edge("input", "year features")
graph.add_edge("input", "year movers", into="kv")
graph.add_edge("year features", "year movers", into="kv")
graph.add_edge("year movers", "logits")

heads_carry_the_year = ht.Hypothesis(
    "Ten heads carry the start year's last two digits to the answer, and need nothing else of the prompt.",
    model="openai-community/gpt2",
    task=task,
    graph=graph,
    claims=["scrubbed"],
)

century = graph.copy()
century.nodes["year movers"]["depends_on"] = ["XX"]

heads_carry_the_century = ht.Hypothesis(
    "Decoy: the same heads, on the same edges, carry the century.",
    model="openai-community/gpt2",
    task=task,
    graph=century,
    claims=["scrubbed"],
    expect="falsified",
)
