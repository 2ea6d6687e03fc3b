"""What has been done to which prompts in this folder: those that instruments read, and the graphs tested on them.

Prompts are kept as digests, with one file for each entry, so that runs can share the folder.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from pydantic import BaseModel, ValidationError

from hypotest.core.errors import InputError
from hypotest.core.record_files import home, write_atomically
from hypotest.data.exploration import text_key
from hypotest.data.prompts import Prompt


class Entry(BaseModel):
    """`graph` is the key of the graph that was tested, under its hypothesis's `name`, with others `before` it."""

    prompts: list[str]
    graph: str = ""
    name: str = ""
    before: list[str] = []


class History:
    """The history as one run sees it: the folder is read once, and the run's own notes are added as it goes."""

    @cached_property
    def read(self) -> set[str]:
        """The `text_key` of each prompt that an instrument has read."""
        return {key for entry in _entries("read") for key in entry.prompts}

    @cached_property
    def _tested(self) -> list[Entry]:
        return list(_entries("tested"))

    def note_read(self, prompts: Collection[Prompt]) -> None:
        note_read(prompts)
        self.read.update(_keys(prompts))

    def note_tested(self, prompts: Iterable[Prompt], name: str, graph: str, before: Collection[str]) -> None:
        self._tested.append(entry := Entry(prompts=_keys(prompts), graph=graph, name=name, before=sorted(before)))
        _note("tested", entry)

    def other_graphs(
        self, prompts: Iterable[Prompt], name: str, graph: str, later: Collection[tuple[str, str]]
    ) -> set[str]:
        """The other graphs that were tested on any of these prompts.

        For a hypothesis that is run again, the (name, graph) pairs that come `later` in the run count only if they did
        before, so that the same command gives the same number.
        """
        keys = set(_keys(prompts))
        entries = [entry for entry in self._tested if not keys.isdisjoint(entry.prompts)]
        own = [entry for entry in entries if (entry.name, entry.graph) == (name, graph)]
        graphs = {entry.graph for entry in entries if not own or (entry.name, entry.graph) not in later}
        return graphs.union(*(entry.before for entry in own)) - {graph}


def note_read(prompts: Iterable[Prompt]) -> None:
    _note("read", Entry(prompts=_keys(prompts)))


def _keys(prompts: Iterable[Prompt]) -> list[str]:
    return sorted(set(map(text_key, prompts)))


def _note(kind: str, entry: Entry) -> None:
    content = entry.model_dump_json(ensure_ascii=True).encode()
    write_atomically(home() / "history" / kind / f"{hashlib.sha256(content).hexdigest()[:32]}.json", content)


def _entries(kind: str) -> Iterator[Entry]:
    for path in (home() / "history" / kind).glob("*.json"):
        try:
            yield Entry.model_validate_json(path.read_bytes())
        except (OSError, ValidationError) as error:
            raise InputError(f"{path} is damaged, so it is not known which prompts were {kind}. Delete it.") from error
