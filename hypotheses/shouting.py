"""Steering, judged on what a chat model says: one direction makes SmolLM2 reply IN CAPITAL LETTERS."""

import random

import networkx as nx

import hypotest as ht

SENTENCES = [
    "The ferry was delayed by thick fog.",
    "Our neighbours painted their door green.",
    "You should bring a coat this evening.",
    "The library closes early on public holidays.",
    "He forgot to water the tomato plants.",
    "There is a small bakery around the corner.",
    "I have never seen so many people here.",
    "The children built a castle out of sand.",
    "She plays the piano after dinner.",
    "This road leads down to the harbour.",
    "We need more chairs for the meeting.",
    "The parcel arrived two days late.",
    "My uncle keeps bees in his garden.",
    "Turn left when you reach the bridge.",
    "It was the coldest winter in years.",
    "They sold the old car last spring.",
    "The doctor told him to rest.",
    "A cat was sleeping on the windowsill.",
    "Please write your name at the top.",
    "The shop has run out of milk.",
    "Nobody answered the telephone.",
    "The film was longer than we expected.",
    "Her sister moved to the coast.",
    "All the tickets have been sold.",
]
QUESTIONS = [
    "Tell me about {}.",
    "What should I know about {}?",
    "Give me one fact about {}.",
    "Why do people like {}?",
]
TOPICS = """
    volcanoes whales bicycles chess coffee glaciers honey jazz kites lighthouses maps owls pianos rainbows robots
    sailing spiders tea telescopes trains tulips vaccines windmills yoga bridges camels castles clocks comets deserts
    dolphins fossils gardens guitars islands lemons magnets mirrors museums mushrooms noodles oceans parrots penguins
    pottery pyramids rivers rockets salt skiing snakes soap submarines tennis thunder tigers violins waterfalls wolves
    apples bamboo candles cheese
""".split()  # noqa: SIM905

task = ht.Task(
    [{"clean": question.format(topic), "cluster": topic} for topic in TOPICS for question in QUESTIONS],
    name="questions",
).as_chat()


def share_of_capitals(text, row):
    letters = [letter for letter in text if letter.isalpha()]
    return sum(letter.isupper() for letter in letters) / max(len(letters), 1)


def steering(statement, layer, positive, negative, expect="survived"):
    graph = nx.DiGraph()
    direction = ht.Direction(positive, negative, paired=True)
    graph.add_node("capitals", components=[layer], at="END:", direction=direction, ask="Reply in capital letters.")
    return ht.Hypothesis(
        statement,
        model="HuggingFaceTB/SmolLM2-135M-Instruct",
        task=task,
        graph=graph,
        metric=ht.Generated(share_of_capitals, max_new_tokens=12),
        expect=expect,
    )


pairs = [(sentence.upper(), sentence.lower()) for sentence in SENTENCES]
capitals_at_layer_10 = steering(
    "At layer 10, the difference between sentences in capitals and in lower case makes the reply come in capitals.",
    "resid10",
    *zip(*pairs, strict=True),
)

coin = random.Random(0)
capitals_from_meaningless_labels = steering(
    "Decoy: the same holds if a coin says which sentence of each pair is the positive one.",
    "resid10",
    *zip(*(coin.sample(pair, 2) for pair in pairs), strict=True),
    expect="falsified",
)

capitals_at_layer_20 = steering(
    "Decoy: the same holds at layer 20, which gives as many capitals by wrecking the text.",
    "resid20",
    *zip(*pairs, strict=True),
    expect="falsified",
)
