"""Generators for three well-studied tasks. Without `n`, each supplies as many rows as a verdict asks for."""

import random

from hypotest.core.errors import InputError
from hypotest.data.rows import Row
from hypotest.data.task import Task
from hypotest.data.templates import Slots, fill
from hypotest.tasks.words import EVENTS, NAMES, NOUNS, OBJECTS, PLACES

IOI_FRAMES = (
    "When NAMES went to the {place}, {S2} gave a {object} to",
    "After NAMES left the {place}, {S2} handed the {object} to",
    "Then, NAMES went to the {place}. {S2} gave a {object} to",
    "While NAMES were working at the {place}, {S2} gave a {object} to",
    "When NAMES got a {object} at the {place}, {S2} decided to give it to",
)
# GPT-2 tokenises each year of these centuries as two two-digit tokens, except ODD_YEARS, which are left out.
CENTURIES, ODD_YEARS = (12, 14, 16, 17), (1280, 1440)


def ioi(n: int | None = None, seed: int = 0, corruption: str = "abc", bos: bool = True) -> Task:
    """Indirect object identification (Wang et al. 2022), with positions IO, S1 and S2.

    Corruptions: "abc" (three fresh names), "s2" (S2 becomes the indirect object, which flips the answer) and
    "swap" (the two names change roles throughout).
    """
    corruptions: dict[str, Slots] = {
        "abc": {"IO": NAMES, "S1": NAMES, "S2": NAMES},
        "s2": {"S2": "{IO}"},
        "swap": {"IO": "{S1}", "S1": "{IO}", "S2": "{IO}"},
    }
    task = Task.from_templates(
        [frame.replace("NAMES", order) for frame in IOI_FRAMES for order in ("{IO} and {S1}", "{S1} and {IO}")],
        {"IO": NAMES, "S1": NAMES, "S2": "{S1}", "place": PLACES, "object": OBJECTS},
        corrupt=corruptions["abc"],
        corruptions=corruptions,
        answer="{IO}",
        foil="{S1}",
        n=n,
        seed=seed,
        bos=bos,
        name="ioi",
    )
    return task if corruption == "abc" else task.with_corruption(corruption)


def induction(n: int | None = None, seed: int = 0, length: int = 10, bos: bool = True) -> Task:
    """Induction, `... A B ... A` -> B: `length` random words, repeated up to the word A.

    The corrupt prompt has the foil in B's place. Positions: A and B, in the first copy.
    """
    if not 5 <= length < len(NOUNS):
        raise InputError(f"induction's length is from 5 to {len(NOUNS) - 1}, not {length}.")

    def draw(rng: random.Random) -> Row:
        *words, foil = rng.sample(NOUNS, length + 1)
        cue = rng.randrange(2, min(length - 1, 6))
        template = " ".join(["", *words[:cue], "{A} {B}", *words[cue + 2 :], *words[: cue + 1]])
        values = {"A": words[cue], "B": words[cue + 1]}
        clean, positions = fill(template, values)
        corrupt, _ = fill(template, {**values, "B": foil})
        return {"clean": clean, "corrupt": corrupt, "answer": values["B"], "foil": foil, **values, **positions}

    return Task.from_generator(draw, n, seed, bos=bos, name="induction")


def greater_than(n: int | None = None, seed: int = 0, bos: bool = True) -> Task:
    """Greater-than (Hanna et al. 2023): "The war lasted from the year 1732 to the year 17", with position YY.

    The answers are the later years and the foils all others; the corruption sets the year to 01.
    """
    template = "The {event} lasted from the year {XX}{YY} to the year {XX}"
    endings = [f"{year:02}" for year in range(100)]
    years = [(century, year) for century in CENTURIES for year in range(2, 99) if century * 100 + year not in ODD_YEARS]

    def draw(rng: random.Random) -> Row:
        century, year = rng.choice(years)
        values = {"event": rng.choice(EVENTS), "XX": str(century), "YY": endings[year]}
        clean, positions = fill(template, values)
        corrupt, _ = fill(template, {**values, "YY": "01"})
        answers = {"answer": endings[year + 1 :], "foil": endings[: year + 1]}
        return {"clean": clean, "corrupt": corrupt, **answers, **values, **positions}

    return Task.from_generator(draw, n, seed, bos=bos, join="", metric="probability_difference", name="greater_than")
