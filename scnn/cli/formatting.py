"""Formatting of the library's messages for a terminal."""

import re
import sys
from contextlib import AbstractContextManager, redirect_stdout
from typing import Any, TextIO

_KEYWORDS = """activation algebra arch augment batch_size class_weight data_dir dataset deterministic early_stopping
epochs examples folds format group_key ignore_label input_key input_transform iq l2 layout length optimizer
parameters plot recipe report_only scheduler seed seeds target_key task test_pattern train_size workers"""

OPTION_NAMES = {keyword: f"--{keyword.replace('_', '-')}" for keyword in _KEYWORDS.split()} | {
    "activations": "--activation",
    "algebras": "--algebra",
    "learning_rate": "--lr",
    "output_directory": "--out",
    "output_path": "--out",
}
"""The command-line option for each keyword of the Python API."""


def spell_options(text: str) -> str:
    """Replace each Python keyword in backticks by its command-line option.

    >>> spell_options('Pass `layout="table"`, `iq=True` or `learning_rate`, not `x`.')
    'Pass --layout table, --iq or --lr, not `x`.'
    """

    def replace_keyword(match: re.Match[str]) -> str:
        keyword, value = match.groups()
        if keyword not in OPTION_NAMES:
            return match[0]
        if value in (None, "True"):
            return OPTION_NAMES[keyword]
        unquoted = re.sub(r"""^(["'])([\w./-]+)\1$""", r"\2", value)
        return f"{OPTION_NAMES[keyword]} {unquoted}"

    return re.sub(r"`(\w+)(?:=([^`]+))?`", replace_keyword, text)


class _OptionSpellingStream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        return self._stream.write(spell_options(text))

    def flush(self) -> None:
        self._stream.flush()


def spell_printed_options() -> AbstractContextManager[Any]:
    """Return a context in which `spell_options` applies to everything that the library prints."""
    return redirect_stdout(_OptionSpellingStream(sys.stdout))
