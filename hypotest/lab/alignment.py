"""Which token of another prompt stands for each token of the prompt being run: its counterpart."""

from collections.abc import Iterable, Sequence

from hypotest.backends.chunk import Encoded, Ids, Named

Pair = tuple[int, int]  # a token of our prompt, and one of theirs


def counterparts(ours: Ids, theirs: Ids, named: Iterable[Pair] = ()) -> list[int]:
    """For each of our tokens, the index of one of theirs. The indices never fall.

    The `named` pairs match, and so do the last tokens. Each pair ends a stretch of both prompts, in which the shared
    start and the shared end match in order, and the spans between them match from their ends. What is left of the
    longer span takes the shorter's first token or, if that span is empty, the token before it.
    """
    found: list[int] = []
    start = 0
    for our_last, their_last in _anchors(named, (len(ours) - 1, len(theirs) - 1)):
        own, other = ours[len(found) : our_last + 1], theirs[start : their_last + 1]
        head = _shared(own[:-1], other[:-1])
        tail = _shared(own[head:][::-1], other[head:][::-1])
        stand_in = max(0, start + head - (head + tail == len(other)))
        found += range(start, start + head)
        found += (max(stand_in, their_last - back) for back in reversed(range(len(own) - head)))
        start = their_last + 1
    return found


def _shared(ours: Ids, theirs: Ids) -> int:
    """How many tokens they start with in common."""
    shortest = min(len(ours), len(theirs))
    return next((index for index in range(shortest) if ours[index] != theirs[index]), shortest)


def _anchors(named: Iterable[Pair], last: Pair) -> list[Pair]:
    """In order. Of pairs that share a token, only the latest is kept."""
    kept = [last]
    for ours, theirs in sorted(named, reverse=True):
        if ours < kept[-1][0] and theirs < kept[-1][1]:
            kept.append((ours, theirs))
    return kept[::-1]


def by_name(ours: Named, theirs: Named) -> list[Pair]:
    """The last tokens of each position that both prompts have."""
    return [(tokens[-1], theirs[name][-1]) for name, tokens in ours.items() if name in theirs and name.isidentifier()]


def aligned(row: Encoded, on: str, source: str) -> list[int]:
    """For each token of the row's prompt `on`, its counterpart in the prompt `source`."""
    if row.lines_up(on, source):
        return list(range(len(row.prompts[on])))
    return counterparts(row.prompts[on], row.prompts[source], by_name(row.places(on), row.places(source)))


def differing(row: Encoded, on: str, source: str) -> list[int]:
    """The tokens whose counterpart is another token, or does not come straight after that of the token before."""
    found, theirs = aligned(row, on, source), row.prompts[source]
    triples = zip(row.prompts[on], found, [-1, *found], strict=False)
    return [i for i, (token, index, before) in enumerate(triples) if token != theirs[index] or index != before + 1]


def span_of(tokens: Sequence[int], there: Sequence[int], back: Sequence[int]) -> Ids:
    """A span of ours in their prompt: its counterparts, and the tokens before the last for which it stands in.

    `there` holds the counterparts of our tokens, and `back` those of theirs.
    """
    found = {there[token] for token in tokens}
    return tuple(index for index in range(max(found, default=-1) + 1) if index in found or back[index] in tokens)
