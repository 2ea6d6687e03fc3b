"""Sparse autoencoder features that say "the subject is a woman", and the pronoun that follows.

We train a small top-k SAE on the stream that enters GPT-2's last block, on 384 exploration rows such as "When Anna
took the key to the park," and their counterparts with a man's name. It splits the subject's gender over several
features, and the strongest does not clearly beat its peers alone. So on 64 of those rows we pick the five features
whose removal at the comma most lowers " she" against " he", and test them together. The first run trains the SAE, and
later runs find it in the cache.

Their effect is about 0.45 of the gap. Which five they are depends on rounding during training, and with some choices
too many matched groups come close, so on another machine the verdict may be INCONCLUSIVE.
"""

from functools import cache

import networkx as nx

import hypotest as ht
from hypotest.tasks.words import OBJECTS, PLACES

MODEL, LAYER = "openai-community/gpt2", "resid11"
WOMEN = ["Alice", "Amy", "Anna", "Emily", "Emma", "Helen", "Jane", "Karen", "Kate", "Laura", "Lisa", "Mary", "Sarah"]
MEN = ["Adam", "Ben", "Brian", "David", "Eric", "Frank", "George", "Henry", "James", "John", "Mark", "Paul", "Tom"]

task = ht.Task.from_templates(
    [
        "When {name} took the {object} to the {place},",
        "After {name} left the {object} at the {place},",
        "Before {name} found a {object} near the {place},",
        "Because {name} lost a {object} on the way to the {place},",
    ],
    {"name": WOMEN, "object": OBJECTS, "place": PLACES},
    corrupt={"name": MEN},
    answer="she",
    foil="he",
    name="pronouns",
)
seen = task.exploration(384)
sae = ht.sae.Trained(MODEL, seen, LAYER)


@cache
def attached():
    return ht.sae.attach(ht.Lab(MODEL, seen.take(64)), sae, f"{LAYER}@END")


@cache
def five_for_she():
    ranked = sorted(ht.sae.candidates(attached()), key=lambda candidate: -candidate.effect)
    return [candidate.feature for candidate in ranked[:5]]


@cache
def most_active_for_both():
    women, men = (attached().encode(attached().lab.read(f"{LAYER}@END", on)).mean(0) for on in ("clean", "corrupt"))
    return [int(women.minimum(men).argmax())]


graph = nx.DiGraph()
graph.add_node("gender features", components=[LAYER], at="END", sae=sae, features=five_for_she, clamp=0.0)

pronoun_features = ht.Hypothesis(
    'Five SAE features at the comma carry a real share of the choice of "she" over "he".',
    model=MODEL,
    task=task,
    graph=graph,
    expect=["survived", "inconclusive"],
)

decoy = nx.DiGraph()
decoy.add_node("comma feature", components=[LAYER], at="END", sae=sae, features=most_active_for_both, clamp=0.0)

comma_feature = ht.Hypothesis(
    "Decoy: so does the feature that is most active at the comma, whoever is named.",
    model=MODEL,
    task=task,
    graph=decoy,
    expect="falsified",
)
