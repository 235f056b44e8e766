"""`scnn stepsize`."""

import argparse

from scnn.cli import experiment
from scnn.experiments.zhang_mandic import figures, lenets


def run_command(arguments: argparse.Namespace) -> int:
    if arguments.lenets:
        return experiment.run_and_print(lenets.EXPERIMENT, arguments)
    directory = arguments.output_directory
    report = figures.run_simulations(
        directory, arguments.trials, arguments.steps, workers=arguments.workers, scheduler=arguments.scheduler
    )
    experiment.print_report(report, directory)
    return 0
