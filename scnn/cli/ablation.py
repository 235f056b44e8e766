"""`scnn ablation`."""

import argparse

from scnn.cli import experiment
from scnn.experiments.anderson import ablation


def run_command(arguments: argparse.Namespace) -> int:
    return experiment.run_and_print(ablation.create_experiment(arguments.seeds, arguments.quick), arguments)
