"""IOI's name movers attend to the indirect object, and copy it (Wang et al. 2022).

The knockout has a clear cost. But some other sets of heads from their layers cost as much, so the controls stay open.
"""

import networkx as nx

import hypotest as ht

NAME_MOVERS = ["a9.h6", "a9.h9", "a10.h0"]

graph = nx.DiGraph()
graph.add_node("name movers", components=NAME_MOVERS, at="END", attends="IO")

name_movers_attend_to_io = ht.Hypothesis(
    "The answer depends on the name movers' attention to the indirect object.",
    model="openai-community/gpt2",
    task=ht.tasks.ioi(),
    graph=graph,
    claims=["attends"],
    expect="inconclusive",
)

repeated = nx.DiGraph()
repeated.add_node("name movers", components=NAME_MOVERS, at="END", attends="S2")

name_movers_attend_to_s2 = ht.Hypothesis(
    "Decoy: it depends on their attention to the repeated name.",
    model="openai-community/gpt2",
    task=ht.tasks.ioi(),
    graph=repeated,
    claims=["attends"],
    expect="falsified",
)
