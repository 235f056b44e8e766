"""`scnn deformation`."""

import argparse

from scnn.cli import experiment
from scnn.experiments.anderson import deformation


def run_command(arguments: argparse.Namespace) -> int:
    return experiment.run_and_print(deformation.create_experiment(arguments.seeds, arguments.quick), arguments)
