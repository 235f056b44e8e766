"""`scnn table2`."""

import argparse

from scnn.cli import experiment
from scnn.errors import ConfigError
from scnn.experiments.anderson import table2
from scnn.training.recipes import PAPER, RECIPES


def run_command(arguments: argparse.Namespace) -> int:
    recipe = RECIPES[arguments.recipe]
    selection = arguments.algebra, arguments.arch, arguments.column
    if arguments.rates:
        if any(selection) or arguments.seeds != [0] or arguments.quick or recipe is not PAPER:
            raise ConfigError(
                "--rates trains six fixed runs. It takes no --algebra, --arch, --column, --seeds, --recipe or --quick."
            )
        return experiment.run_and_print(table2.LEARNING_RATE_SEARCH, arguments)
    cells = table2.select_cells(recipe, *selection)
    return experiment.run_and_print(
        table2.create_experiment(cells, arguments.seeds, recipe, arguments.quick), arguments
    )
