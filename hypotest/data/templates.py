"""Fills prompt templates, and turns their slots into positions and variables."""

import random
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hypotest.core.errors import InputError, choose, unknown
from hypotest.core.ordering import in_fixed_order
from hypotest.data.answers import alternatives
from hypotest.data.positions import Character
from hypotest.data.rows import Row

Slots = Mapping[str, str | Sequence[str] | Sequence[Mapping[str, str]]]
Options = dict[str, str | list[Mapping[str, Any]]]  # for each slot, a format string or the groups of values to draw


def fill(template: str, values: Mapping[str, Any]) -> tuple[str, dict[str, Character]]:
    """The filled template, and the place of each slot's first use, as `@slot` columns."""
    text, positions = "", dict[str, Character]()
    try:
        pieces = list(string.Formatter().parse(template))
    except ValueError as error:
        raise InputError(f"{template!r} has a lone brace. Write a slot as {{name}}, and a brace doubled.") from error
    for literal, slot, spec, conversion in pieces:
        text += literal
        if spec or conversion:
            raise InputError(f"{template!r} formats the slot {slot!r}. Give its values as they should be written.")
        if slot is not None:
            if slot not in values:
                raise unknown(f"slot in {template!r}:", slot, values)
            text += (value := str(values[slot]))
            positions.setdefault(f"@{slot}", Character(len(text) - 1, len(text) - len(value.lstrip())))
    return text, positions


def template_drawer(
    templates: str | Sequence[str],
    slots: Slots,
    corrupt: Slots | None,
    corruptions: Mapping[str, Slots],
    answer: str | Sequence[str] | None,
    foil: str | Sequence[str] | None,
) -> Callable[[random.Random], Row]:
    """A function that draws one row. See `Task.from_templates`."""
    choices = [templates] if isinstance(templates, str) else in_fixed_order(templates)
    if not choices:
        raise InputError("there are no templates.")
    options, changes = _options(slots), {} if corrupt is None else {"corrupt": _options(corrupt)}
    changes |= {f"corrupt:{name}": _options(change) for name, change in corruptions.items()}
    answers = {column: given for column, given in (("answer", answer), ("foil", foil)) if given is not None}

    def draw(rng: random.Random) -> Row:
        template = rng.choice(choices)
        values = _drawn(options, {}, rng)
        clean, positions = fill(template, values)
        row: Row = {**values, "template": template, "clean": clean, **positions}
        for column, change in changes.items():
            changed = _drawn(change, values, rng)
            for slot in changed:
                choose(f"slot in {column}:", slot, values)
            row[column], places = fill(template, {**values, **changed})
            for name, place in places.items():
                row[name].elsewhere[row[column]] = place
        for column, given in answers.items():
            texts = [
                fill(text, values)[0]
                for text in alternatives(given if isinstance(given, str) else in_fixed_order(given))
            ]
            row[column] = texts[0] if isinstance(given, str) else texts
        return row

    return draw


def _options(slots: Slots) -> Options:
    def groups(slot: str, source: Any) -> list[Mapping[str, Any]]:
        return [option if isinstance(option, Mapping) else {slot: option} for option in in_fixed_order(source)]

    return {slot: source if isinstance(source, str) else groups(slot, source) for slot, source in slots.items()}


def _drawn(slots: Options, clean: Mapping[str, str], rng: random.Random) -> dict[str, str]:
    """Values for `slots`. A format string reads the clean row's values, or those drawn so far if there is none."""
    values: dict[str, str] = {}
    for slot, source in slots.items():
        if isinstance(source, str):
            values[slot] = fill(source, clean or values)[0]
            continue
        used = {*clean.values(), *values.values()}
        unused = [group for group in source if used.isdisjoint(group.values())]
        if not unused:
            raise InputError(f"slot {slot!r} has too few values to give one that the row has not used.")
        values.update(rng.choice(unused))
    return values
