"""Greater-than as a graph of transcoder features, after Hanna et al. 2023 and Dunefsky et al. 2024.

We train a small transcoder for each of MLPs 9 and 10 at the last token, on exploration rows. Their attribution graph, on
32 of those rows, picks the features that carry the start year to the answer. The first run trains the transcoders, and
later runs find them in the cache.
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


def two_layers(features):
    graph = nx.DiGraph([("MLP 9", "MLP 10"), ("MLP 9", "logits"), ("MLP 10", "logits")])
    for name, mlp in (("MLP 9", "m9"), ("MLP 10", "m10")):
        graph.add_node(name, components=[mlp], at="END", transcoder=transcoders, features=partial(features, mlp))
    return graph


later_year_features = ht.Hypothesis(
    "Features of MLP 9 favour the years after the start year, both directly and through features of MLP 10.",
    model=MODEL,
    task=task,
    graph=two_layers(lambda mlp: chosen()[mlp]),
    claims=["contributes", "necessary", "wired"],
)

busiest_other_features = ht.Hypothesis(
    "Decoy: so do the 32 most active of each MLP's other features.",
    model=MODEL,
    task=task,
    graph=two_layers(cache(most_active_of_the_others)),
    claims=["contributes", "necessary", "wired"],
    expect="falsified",
)
