"""The `scnn` command: argument parsing and printing, over the public Python API."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from scnn.cli.formatting import spell_options
from scnn.cli.parser import create_parser
from scnn.errors import ScnnError


def run_command(arguments: argparse.Namespace) -> int:
    """Run a parsed command and return its exit status. An expected failure is printed as one message."""
    command = import_module(f"{__name__}.{arguments.command}")
    try:
        return int(command.run_command(arguments))
    except (ScnnError, OSError, MemoryError) as error:
        print(f"scnn {arguments.command}: error: {spell_options(str(error)) or 'out of memory'}", file=sys.stderr)
        return 1


def main(argv: Sequence[str]) -> int:
    return run_command(create_parser().parse_args(argv))
