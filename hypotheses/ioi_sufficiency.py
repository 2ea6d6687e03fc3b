"""Are the 26 heads of the IOI circuit (Wang et al. 2022) enough? It depends on how the other heads are knocked out."""

import networkx as nx

import hypotest as ht
from hypotest_plugins import Ablation

task = ht.tasks.ioi()

graph = nx.DiGraph()
graph.add_node("previous token", components=["2.2", "4.11"], at="S1+1")
graph.add_node("duplicate token", components=["0.1", "0.10", "3.0"], at="S2")
graph.add_node("induction", components=["5.5", "5.8", "5.9", "6.9"], at="S2")
graph.add_node("s-inhibition", components=["7.3", "7.9", "8.6", "8.10"], at="END")
graph.add_node("name movers", components=["9.6", "9.9", "10.0"], at="END")
graph.add_node("negative name movers", components=["10.7", "11.10"], at="END", sign="-")
graph.add_node("backups", components=["9.0", "9.7", "10.1", "10.2", "10.6", "10.10", "11.2", "11.9"], at="END")

sufficient_under_means = ht.Hypothesis(
    "The 26 heads do the task with every other head set to its mean, as in the paper.",
    model="openai-community/gpt2",
    task=task,
    graph=graph,
    claims=["sufficient"],
    experiments=[Ablation(method="mean")],
)

sufficient_under_resampling = ht.Hypothesis(
    "The 26 heads do the task with every other head taken from a prompt with other names.",
    model="openai-community/gpt2",
    task=task,
    graph=graph,
    claims=["sufficient"],
    expect="falsified",
)
