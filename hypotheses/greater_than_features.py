"""Greater-than as a graph of transcoder features, after Hanna et al. 2023 and Dunefsky et al. 2024.

We train a small transcoder for each of MLPs 9 and 10 at the last token, on exploration rows. Their attribution graph,
on 32 of those rows, picks the features that carry the start year to the answer. Its one strong edge goes from MLP 10's
to the logits. The first run trains the transcoders, and later runs find them in the cache.

The features recover about half of the gap, and beat their controls. Their edge passes its threshold, but the verdict
stays open: the year is spread over so many features that matched groups of 128 write nearly as much to the logits.
"""

from functools import cache, partial

import networkx as nx

import hypotest as ht

MODEL, LAYERS = "openai-community/gpt2", [9, 10]
task = ht.tasks.greater_than()
transcoders = ht.sae.TrainedTranscoders(MODEL, task.exploration(384), LAYERS, at="END")


@cache
def chosen():
    found = ht.discovery.feature_graph(ht.Lab(MODEL, task.exploration(32)), transcoders, at="END")
    return {node["components"][0]: node["features"] for _, node in found.nodes(data=True) if "features" in node}


def most_active_of_the_others(mlp):
    lab = ht.Lab(MODEL, task.exploration(32))
    dictionary = ht.sae.attach_transcoder(lab, transcoders, f"{mlp}@END")
    ranked = dictionary.encode(dictionary.tokens.values).mean(0).argsort(descending=True).tolist()
    return [feature for feature in ranked if feature not in chosen()[mlp]][:32]


def claim(statement, features, edge, claims, expect):
    graph = nx.DiGraph([edge])
    for name, mlp in (("MLP 9", "m9"), ("MLP 10", "m10")):
        graph.add_node(name, components=[mlp], at="END", transcoder=transcoders, features=partial(features, mlp))
    return ht.Hypothesis(statement, model=MODEL, task=task, graph=graph, claims=claims, expect=expect)


later_year_features = claim(
    "Features of MLPs 9 and 10 favour the years after the start year, and those of MLP 10 write to the logits.",
    lambda mlp: chosen()[mlp],
    ("MLP 10", "logits"),
    ["contributes", "wired"],
    expect="inconclusive",
)

from_features_to_features = claim(
    "Those of MLP 9 work through those of MLP 10.",
    lambda mlp: chosen()[mlp],
    ("MLP 9", "MLP 10"),
    ["wired"],
    expect="falsified",  # they do move them, but that reaches little of the answer
)

busiest_other_features = claim(
    "Decoy: the 32 most active of each MLP's other features favour the later years.",
    cache(most_active_of_the_others),
    ("MLP 10", "logits"),
    ["contributes", "wired"],
    expect="falsified",
)
