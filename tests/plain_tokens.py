"""The oracle's positions and counterparts. Position columns hold indices from 0, lists of them, or dicts of those."""

import re


def match(ours, theirs, pairs):
    """For each index of ours, one of theirs. The pairs are fixed, from the last backwards, and split the prompts."""
    ends = [(len(ours) - 1, len(theirs) - 1)]
    for i, j in sorted(pairs)[::-1]:
        if i < ends[0][0] and j < ends[0][1]:
            ends.insert(0, (i, j))
    found, (i, j) = {}, (-1, -1)
    for last, their_last in ends:
        left, right = list(range(i + 1, last + 1)), list(range(j + 1, their_last + 1))
        while len(left) > 1 and len(right) > 1 and ours[left[0]] == theirs[right[0]]:
            j = found[left.pop(0)] = right.pop(0)
        while left and right and ours[left[-1]] == theirs[right[-1]]:
            found[left.pop()] = right.pop()
        stand_in = right[0] if right else max(j, 0)
        while left:
            found[left.pop()] = right.pop() if right else stand_in
        i, j = last, their_last
    return [found[index] for index in range(len(ours))]


def moved_pattern(pattern, there, back):
    """[query, head, key] on their tokens, as one on ours."""
    moved = pattern.new_zeros(len(there), pattern.shape[1], len(there))
    for query, their_query in enumerate(there):
        for their_key, key in enumerate(back):
            moved[query, :, min(key, query)] += pattern[their_query, :, their_key]
    return moved


class Tokens:
    """One row. Its prompts start with the BOS, and `tail` tokens of an answer follow each."""

    def __init__(self, row, prompts, tail=0):
        self.prompts, self.tail = prompts, tail
        self.given = {column: {} for column in prompts}
        for name in (name for name in row if name.startswith("@")):
            for column, place in (row[name] if isinstance(row[name], dict) else {"clean": row[name]}).items():
                self.given[column][name[1:]] = [i + 1 for i in (place if isinstance(place, list) else [place])]

    def named(self, on):
        """A name with no place in this prompt is at the counterpart of its clean token."""
        clean, given = self.given["clean"], self.given[on]
        there = match(self.prompts["clean"], self.prompts[on], [(clean[name][-1], given[name][-1]) for name in given])
        return {name: given.get(name, [there[index] for index in clean[name]]) for name in clean}

    def shape(self):
        return len(self.prompts["corrupt"]), self.named("corrupt")

    def counterparts(self, on, source):
        ours, theirs, end = self.named(on), self.named(source), len(self.prompts[source])
        found = match(self.prompts[on], self.prompts[source], [(ours[name][-1], theirs[name][-1]) for name in ours])
        return found + list(range(end, end + self.tail))

    def different(self, on):
        other = {"clean": "corrupt", "corrupt": "clean"}[on]
        there, ours, theirs = self.counterparts(on, other), self.prompts[on], self.prompts[other]
        return [i for i in range(1, len(ours)) if ours[i] != theirs[there[i]] or there[i] != there[i - 1] + 1]

    def single(self, at):
        return not {",", ":"} & set(at) and all(len(self.where(at, on)) == 1 for on in self.prompts)

    def where(self, at, on):
        length = len(self.prompts[on])
        if at is None:
            return list(range(length + self.tail))
        if "," in (at := str(at)):
            return sorted({index for item in at.split(",") for index in self.where(item, on)})
        if ":" in at:
            start, end = at.split(":")
            return list(range(self.where(start, on)[0], self.where(end, on)[-1] + 1 if end else length + self.tail))
        if at.isdecimal():
            return [self.counterparts("clean", on)[int(at) + 1]]
        name, part, offset = re.fullmatch(r"(\w+)(\.\w+)?([+-]\d+)?", at).groups()
        tokens = self.different(on) if name == "DIFF" else {"BOS": [0], "END": [length - 1], **self.named(on)}[name]
        tokens = {None: tokens, ".first": tokens[:1], ".last": tokens[-1:]}[part]
        return [index + int(offset or 0) for index in tokens]
