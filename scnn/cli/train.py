"""`scnn train`: train one network and report its test metric."""

import argparse
from dataclasses import replace
from typing import Any

import scnn
from scnn import models
from scnn.cli.devices import report_unused_gpu
from scnn.cli.formatting import spell_printed_options
from scnn.cli.parser import get_read_options
from scnn.errors import ConfigError
from scnn.experiments.anderson.protocol import get_paper_error
from scnn.inference import Run
from scnn.training import records, run_directory
from scnn.training.segmentation.scores import format_scores

_DEFAULT_PARENT_DIRECTORY = "runs"
_FIXED_KEYWORDS = (
    *("algebra", "activation", "parameters", "recipe", "optimizer", "l2", "batch_size", "seed", "train_size"),
    *("input_transform", "augment", "early_stopping", "class_weight"),
)
"""The keywords of `train_model` that a continued run cannot change."""


def _get_fixed_options(arguments: argparse.Namespace) -> dict[str, Any]:
    options = {keyword: getattr(arguments, keyword) for keyword in _FIXED_KEYWORDS}
    return {keyword: value for keyword, value in options.items() if value is not None and value is not False}


def _get_common_options(arguments: argparse.Namespace) -> dict[str, Any]:
    options = {
        name: getattr(arguments, name) for name in ("arch", "learning_rate", "deterministic", "output_directory")
    }
    return options | {"parent_directory": _DEFAULT_PARENT_DIRECTORY}


def _train_new_run(arguments: argparse.Namespace) -> Run:
    has_label_map = arguments.ignore_label is not None or arguments.task == "segment"
    if not (arguments.algebra and (arguments.arch or has_label_map)):
        raise ConfigError("--algebra is required." if has_label_map else "--algebra and --arch are required.")
    spatial_ranks = models.resolve_family(arguments.arch).ranks if arguments.arch else (1, 2)
    dataset = scnn.load_dataset(
        arguments.dataset or "mnist", spatial_ranks=spatial_ranks, **get_read_options(arguments)
    )
    options = _get_fixed_options(arguments) | _get_common_options(arguments)
    return scnn.train_model(dataset, epochs=arguments.epochs, **options)


def _continue_run(arguments: argparse.Namespace) -> Run:
    if not arguments.epochs:
        raise ConfigError("--continue needs --epochs: the number of additional epochs.")
    parent = scnn.load_run(arguments.parent_run)
    assert parent.directory is not None
    if not arguments.dataset and run_directory.is_trained_on_arrays(parent.directory):
        raise ConfigError(f"{parent.directory} was trained on arrays in memory. Pass their file as --dataset.")
    config, source = records.get_config(parent.record), run_directory.load_source(parent.directory, parent.record)
    for keyword, value in _get_fixed_options(arguments).items():
        if value != getattr(config, keyword):
            raise ConfigError(f"A continued run keeps its `{keyword}`, {getattr(config, keyword)}.")
    data_dir = arguments.data_dir or source.data_dir
    source = replace(source, name=arguments.dataset or source.name, data_dir=data_dir)
    for keyword, value in get_read_options(arguments).items():
        if replace(source, **{keyword: value}) != source:
            raise ConfigError(f"A continued run reads its data as before. Omit `{keyword}`.")
    return scnn.continue_training(
        parent, arguments.epochs, dataset=source.load_for_record(parent.record), **_get_common_options(arguments)
    )


def run_command(arguments: argparse.Namespace) -> int:
    report_unused_gpu()
    with spell_printed_options():
        record = (_continue_run if arguments.parent_run else _train_new_run)(arguments).record
    if "best_epoch" in record:
        print(f"Kept the weights of epoch {record['best_epoch']}.")
    result = f"Test {records.format_metric(*records.get_test_metric(record))}"
    if paper_error := get_paper_error(records.get_config(record)):
        result += f" (the paper's: {paper_error}%)"
    if "linear_baseline" in record:
        result += f" (a linear filter: {record['linear_baseline']['test_nmse']:.2f} dB)"
    print(result)
    if "test_kappa" in record:
        print(format_scores(record))
    return 0
