"""`scnn compare`: a client of `scnn.compare_algebras`."""

import argparse
import re
from pathlib import Path

from scnn import models
from scnn.cli import experiment, parser
from scnn.cli.formatting import spell_options
from scnn.data import load_dataset
from scnn.experiments.comparison import compare_algebras
from scnn.training.recipes import select_default_arch

_KEYWORDS = (
    *("arch", "algebras", "activations", "seeds", "parameters", "train_size", "learning_rate", "folds"),
    *("augment", "input_transform"),
    *("epochs", "batch_size", "early_stopping", "class_weight", "workers", "scheduler", "report_only"),
)


def run_command(arguments: argparse.Namespace) -> int:
    spatial_ranks = models.resolve_family(arguments.arch).ranks if arguments.arch else (1, 2)
    dataset = load_dataset(arguments.dataset, spatial_ranks=spatial_ranks, **parser.get_read_options(arguments))
    directory = arguments.output_directory
    if directory is None:
        dataset_name = re.sub(r"[^\w-]+", "_", dataset.name.rstrip("/")[:60])
        arch_name = models.get_arch_name(arguments.arch or select_default_arch(dataset))
        directory = Path("runs", "compare", f"{dataset_name}-{arch_name}")
    experiment.report_unused_gpu(arguments)
    keywords = {name: getattr(arguments, name) for name in _KEYWORDS}
    comparison = compare_algebras(dataset, output_directory=directory, **keywords)
    print(f"\n{spell_options(str(comparison))}\n\nTables and figures: {directory}")
    if not arguments.report_only:
        experiment.check_failure_count(len(comparison.failures))
    return 0
