"""Greater-than (Hanna et al. 2023): after "The war lasted from the year 1732 to the year 17", later years are likely.

YY is the position of the start year's last two digits.
"""

import networkx as nx

import hypotest as ht

task = ht.tasks.greater_than()

graph = nx.DiGraph()
graph.add_node("year features", components=["a0.h1", "a0.h3", "a0.h5", "m0", "m1", "m2", "m3"], at="YY")
graph.add_node("year movers", components=["a5.h1", "a5.h5", "a6.h9", "a7.h10", "a8.h8", "a8.h11", "a9.h1"], at="END")
graph.add_node("comparison", components=["m8", "m9", "m10", "m11"], at="END")
graph.add_edge("year features", "year movers", into="kv")
graph.add_edge("year movers", "comparison")
graph.add_edge("comparison", "logits")

greater_than_wiring = ht.Hypothesis(
    "Early layers encode the start year, seven heads move it to the last token, and the last four MLPs favour the "
    "years after it.",
    model="openai-community/gpt2",
    task=task,
    graph=graph,
    claims=["necessary", "wired"],
)

middle = nx.DiGraph()
middle.add_node("middle MLPs", components=["m4", "m5", "m6", "m7"], at="END")
middle.add_edge("middle MLPs", "logits")

greater_than_in_the_middle = ht.Hypothesis(
    "Decoy: the four MLPs before those favour the later years.",
    model="openai-community/gpt2",
    task=task,
    graph=middle,
    claims=["necessary", "wired"],
    expect="falsified",
)
