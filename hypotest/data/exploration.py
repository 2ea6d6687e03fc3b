"""Which rows are for exploring. A row's role follows from its text alone, so no seed or added row can change it."""

import hashlib

from hypotest.data.prompts import Prompt
from hypotest.data.rows import Row

FEWEST_ROWS = 16  # with fewer, hardly any test can be decided, and all rows are measured without a split


def text_key(prompt: Prompt) -> str:
    """A short digest of a prompt, whatever its spacing. Changing it would turn explored rows into test rows."""
    return hashlib.sha256(" ".join(str(prompt).split()).encode(errors="surrogatepass")).hexdigest()[:16]


def cluster_of(row: Row) -> str | None:
    """The name that the row shares with those on which it depends. A spreadsheet's 7.0 is 7."""
    return None if (cluster := row.get("cluster")) is None else str(cluster).strip().removesuffix(".0")


def is_exploration(row: Row) -> bool:
    """True for a quarter of all clusters, and of all clean prompts outside any."""
    return int(text_key(cluster_of(row) or row["clean"]), 16) % 4 == 0
