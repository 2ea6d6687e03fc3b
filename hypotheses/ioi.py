"""The wiring of the indirect object identification circuit (Wang et al. 2022), and two decoys.

"When Anna and Tom went to the store, Tom gave a drink to" is followed by " Anna". S1 and S2 are the mentions of Tom.
"""

import networkx as nx

import hypotest as ht

task = ht.tasks.ioi()

graph = nx.DiGraph()
graph.add_node("previous token", components=["a2.h2", "a4.h11"], at="S1+1")
graph.add_node("duplicate token", components=["a0.h1", "a0.h10", "a3.h0"], at="S2")
graph.add_node("induction", components=["a5.h5", "a5.h8", "a5.h9", "a6.h9"], at="S2")
graph.add_node("s-inhibition", components=["a7.h3", "a7.h9", "a8.h6", "a8.h10"], at="END")
graph.add_node("name movers", components=["a9.h6", "a9.h9", "a10.h0"], at="END")
graph.add_node("negative name movers", components=["a10.h7", "a11.h10"], at="END", sign="-")
graph.add_node(
    "backup name movers",
    components=["a9.h0", "a9.h7", "a10.h1", "a10.h2", "a10.h6", "a10.h10", "a11.h2", "a11.h9"],
    at="END",
    redundant=True,
)
graph.add_edge("previous token", "induction", into="k")
graph.add_edge("duplicate token", "induction", into="q")
graph.add_edge("duplicate token", "s-inhibition", into="kv")
graph.add_edge("induction", "s-inhibition", into="kv")
for movers, sign in [("name movers", "+"), ("negative name movers", "-"), ("backup name movers", "+")]:
    graph.add_edge("s-inhibition", movers, into="q", sign=sign)
    graph.add_edge(movers, "logits", sign=sign)

ioi_wiring = ht.Hypothesis(
    "Duplicate token and induction heads find the repeated name, S-inhibition heads turn the name movers away from it, "
    "and the name movers copy the other name.",
    model="openai-community/gpt2",
    task=task,
    graph=graph,
    claims=["contributes", "necessary", "wired"],
)

wrong = nx.DiGraph()
wrong.add_node("not name movers", components=["a9.h1", "a9.h3", "a10.h4"], at="END")
wrong.add_edge("not name movers", "logits")

wrong_heads = ht.Hypothesis(
    "Decoy: three other heads of the name movers' layers write the answer.",
    model="openai-community/gpt2",
    task=task,
    graph=wrong,
    claims=["contributes", "necessary", "wired"],
    expect="falsified",
)

values = graph.subgraph(["s-inhibition", "name movers", "logits"]).copy()
values.edges["s-inhibition", "name movers"]["into"] = "v"

wrong_port = ht.Hypothesis(
    "Decoy: S-inhibition heads act on the name movers' values, and not on their queries.",
    model="openai-community/gpt2",
    task=task,
    graph=values,
    claims=["wired"],
    expect="falsified",
)
