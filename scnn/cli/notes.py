"""Notes about the data that `evaluate` and `predict` read."""

import sys
from collections.abc import Iterable

from scnn.cli.formatting import spell_options
from scnn.utils.text import escape_unprintable


def print_notes(notes: Iterable[str]) -> None:
    """Print the library's notes to stderr, which keeps them out of redirected results."""
    for note in notes:
        print(f"Note: {escape_unprintable(spell_options(note))}", file=sys.stderr)
