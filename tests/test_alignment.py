"""Each token's counterpart in a prompt of another length."""

import random

import pytest

from hypotest.backends.chunk import Encoded
from hypotest.lab.alignment import counterparts, differing
from plain_tokens import match


def ids(text):
    return tuple(map(ord, text))


def random_pairs(count=2000):
    """Two prompts of few kinds of token, and some pairs of named tokens that are in the same order in both."""
    rng = random.Random(0)
    for _ in range(count):
        ours, theirs = (tuple(rng.choices(range(3), k=rng.randint(1, 9))) for _ in range(2))
        names = rng.randint(0, min(len(ours), len(theirs), 4) - 1)
        places = (sorted(rng.sample(range(len(prompt) - 1), names)) for prompt in (ours, theirs))
        yield ours, theirs, list(zip(*places, strict=True))


@pytest.mark.parametrize(
    ("ours", "theirs", "named", "taken", "different"),
    [
        ("abXcd", "abPQcd", [], "abQcd", "X"),
        ("abPQcd", "abXcd", [], "abXXcd", "PQ"),
        ("abPQRcd", "abXYcd", [], "abXXYcd", "PQR"),
        ("abPQcd", "abcd", [], "abbbcd", "PQ"),
        ("abcd", "abPQcd", [], "abcd", "c"),
        ("Pab", "ab", [], "aab", "Pa"),
        ("ab", "abP", [], "aP", "b"),
        ("abbc", "abc", [], "abbc", "b"),
        ("aXbYc", "aPQbRSc", [], "abRSc", "XbY"),
        ("aXbYc", "aPQbRSc", [(1, 2)], "aQbSc", "XY"),
        ("aXb", "aPQb", [(1, 1)], "aPb", "Xb"),
    ],
)
def test_worked_examples(ours, theirs, named, taken, different):
    assert "".join(theirs[index] for index in counterparts(ids(ours), ids(theirs), named)) == taken
    places = [{f"N{n}": (pair[side],) for n, pair in enumerate(named)} for side in (0, 1)]
    row = Encoded({"clean": ids(ours), "corrupt": ids(theirs)}, named={"clean": places[0], "corrupt": places[1]})
    assert "".join(ours[index] for index in differing(row, "clean", "corrupt")) == different


def test_counterparts_are_in_order_keep_the_names_and_agree_with_the_oracle():
    for ours, theirs, named in random_pairs():
        found = counterparts(ours, theirs, named)
        assert found == sorted(found) == match(ours, theirs, named)
        assert len(found) == len(ours) and found[0] >= 0 and found[-1] == len(theirs) - 1
        assert all(found[index] == other for index, other in named)


def test_prompts_of_one_length_match_index_by_index():
    for ours, theirs, named in random_pairs():
        if len(ours) == len(theirs):
            assert counterparts(ours, theirs, [(index, index) for index, _ in named]) == list(range(len(ours)))


def test_each_token_of_the_shorter_prompt_is_its_counterparts_counterpart():
    for ours, theirs, _ in random_pairs():
        short, long = sorted((ours, theirs), key=len)
        back = counterparts(long, short)
        assert [back[index] for index in counterparts(short, long)] == list(range(len(short)))


def test_the_prompts_are_the_same_up_to_the_first_token_that_differs():
    for ours, theirs, _ in random_pairs():
        found = differing(Encoded({"clean": ours, "corrupt": theirs}), "clean", "corrupt")
        assert bool(found) == (ours != theirs)
        assert not found or ours[: found[0]] == theirs[: found[0]]
