"""The repeated name's position as a subspace, and an illusion of one (Makelov et al. 2023).

The corrupt prompt has other names, with the repeated one in the other place. It holds nothing about the clean prompt's
names, so a patch from it can make the model say the repeated name only by carrying the position.
"""

import random

import networkx as nx

import hypotest as ht

sentences = ht.tasks.ioi(400)
NAMES = sorted({row["IO"] for row in sentences})
SCENES = sorted({(row["place"], row["object"]) for row in sentences})
FRAMES = [f"Then, {{}} and {{}} went to the {place}. {{}} gave a {thing} to" for place, thing in SCENES]


def draw(rng: random.Random) -> dict[str, str]:
    frame, (answer, repeated, other, other_repeated) = rng.choice(FRAMES), rng.sample(NAMES, 4)
    order = rng.choice([1, -1])
    return {
        "clean": frame.format(*[answer, repeated][::order], repeated),
        "corrupt": frame.format(*[other_repeated, other][::order], other_repeated),
        "answer": answer,
        "foil": repeated,
    }


task = ht.Task.from_generator(draw, name="ioi, other names in the other order")

stream = nx.DiGraph()
stream.add_node("position", components=["resid9"], at="END", subspace=ht.Subspace(rank=1))

position_after_block_8 = ht.Hypothesis(
    "After block 8, one direction of the last token's stream encodes which of the two names is repeated.",
    model="openai-community/gpt2",
    task=task,
    graph=stream,
)

neurons = nx.DiGraph()
neurons.add_node("position", components=["m8.neurons"], at="END", subspace=ht.Subspace(rank=1))

position_in_mlp_8 = ht.Hypothesis(
    "Decoy: one direction among MLP 8's neurons encodes it.",
    model="openai-community/gpt2",
    task=task,
    graph=neurons,
    expect="falsified",
)
