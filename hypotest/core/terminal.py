"""Text, tables and progress bars for the terminal. Users' text is never read as markup or as control codes."""

import os
import re
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

PIPED_WIDTH = 160


def text(content: object, style: str = "") -> Text:
    """Plain text, with control characters but for line breaks spelt out."""
    controls = r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
    return Text(re.sub(controls, lambda found: ascii(found[0])[1:-1], str(content)), style)


class _Screen(Console):
    def on_broken_pipe(self) -> None:
        """When a reader such as `head` has left, the command still ends its work and gives its own exit code."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def console(stderr: bool = False) -> Console:
    made = _Screen(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal and not made.is_jupyter:
        made.width = max(made.width, PIPED_WIDTH)
    return made


def progress_bars() -> Progress:
    """Bars on standard error, if someone is there to see them. In a notebook, rich needs ipywidgets to draw them."""
    from importlib.util import find_spec

    screen = console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    shown = find_spec("ipywidgets") is not None if screen.is_jupyter else screen.is_terminal
    return Progress(*columns, console=screen, transient=True, redirect_stdout=False, disable=not shown)


def table(*headers: str) -> Table:
    """Headers that start with ">" are set to the right. Long cells wrap, and are never cut."""
    made = Table(box=None, pad_edge=False, header_style="dim")
    for header in headers:
        right = header.startswith(">")
        made.add_column(text(header.lstrip(">")), justify="right" if right else "left", overflow="fold", no_wrap=right)
    return made


@dataclass
class Section:
    """A title, then an indented body whose lines carry no trailing spaces."""

    title: Text
    body: list[RenderableType]

    def __rich_console__(self, screen: Console, options: ConsoleOptions) -> RenderResult:
        yield self.title
        for segments in screen.render_lines(Group(*self.body), options.update_width(options.max_width - 2), pad=False):
            line = Text.assemble("  ", *((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            yield line
        yield Text()
