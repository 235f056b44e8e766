"""The options of every command. This module imports no framework, so that `--help` answers at once.

Each option's destination is the keyword of the Python API. Names that users can extend, such as model families and
activations, are validated by that API.
"""

import argparse
import cmath
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from scnn.version import __version__

_READ_KEYWORDS = (
    "input_key",
    "target_key",
    "group_key",
    "layout",
    "test_pattern",
    "iq",
    "task",
    "examples",
    "ignore_label",
    "data_dir",
)
_ALGEBRAS = "real, complex, split, dual, quaternion or cl(p,q)"
_ARCHITECTURES = "baseline, wide, deep (the paper's LeNets), resnet, unet, tcn, gru, mlp, or a real model in FILE.keras"
_AUGMENTATIONS = ("none", "phase")
_ACTIVATIONS = "relu (the paper's), crelu, cgelu, zrelu, modrelu, modtanh, cardioid, tanh or linear"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def _create_type(parse: Callable[[str], Any], is_valid: Callable[[Any], bool], expected: str) -> Callable[[str], Any]:
    def convert_argument(text: str) -> Any:
        try:
            value = parse(text)
            if is_valid(value):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {expected}, received {text!r}")

    return convert_argument


def _parse_complex(text: str) -> complex:
    return complex(re.sub("i$", "j", text.replace(" ", "")))


def _parse_path(text: str) -> Path:
    return Path(text).expanduser()


_COUNT = _create_type(int, lambda value: value > 0, "a positive integer")
_SEED = _create_type(int, lambda value: 0 <= value < 2**31, "an integer from 0 to 2147483647")
_PENALTY = _create_type(float, lambda value: 0 <= value < 1e30, "a finite number >= 0")
_LEARNING_RATE = _create_type(
    _parse_complex,
    lambda value: cmath.isfinite(value) and value.real > 0,
    "a rate such as 1e-3 or 1e-3-2e-4j with a positive real part (no other descends: Zhang and Mandic's Theorem 2)",
)


def _add_data_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data-dir",
        type=_parse_path,
        metavar="DIR",
        help="the directory of named data sets, or of mnist.npz and cifar10.npz (default: ~/tensorflow_datasets)",
    )


def _add_output(parser: argparse.ArgumentParser, help_text: str, default: Path | None = None) -> None:
    parser.add_argument(
        "--out", dest="output_directory", type=_parse_path, default=default, metavar="DIR", help=help_text
    )


def _add_read_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading your own data").add_argument
    add("--input-key", nargs="+", metavar="KEY", help="array names, HDF5 or MATLAB paths, or CSV columns of the inputs")
    add("--target-key", nargs="+", metavar="KEY", help="the same for the targets")
    add("--group-key", metavar="KEY", help="an array or column, such as the speaker; no group lies in two splits")
    add("--layout", choices=["table", "signal"], help="whether the rows are independent, or one time series")
    add("--test-pattern", metavar="GLOB", help="in class directories, the file names of the test split")
    add("--iq", action="store_true", help="an axis of length 2, or the two channels of a WAV file, holds I and Q")
    add("--task", choices=["classify", "regress", "segment"], help="default: inferred from the targets")
    add("--ignore-label", type=int, metavar="N", help="the value of unlabeled positions in a label map")
    add(
        "--examples", choices=["first", "last"], help="the axis of the examples (default: the one matching the targets)"
    )


def _add_fit_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--epochs", type=_COUNT, metavar="N", help="default: the recipe's")
    add("--batch-size", type=_COUNT, metavar="N", help="default: the recipe's")
    add("--early-stopping", action="store_true", help="keep the weights of the best validation epoch")
    add("--class-weight", choices=["balanced"], help="weight each class by the inverse of its frequency")
    add(
        "--input-transform",
        choices=["none", "log", "magnitude"],
        help="log compresses the magnitude and keeps the phase; magnitude keeps only the log-magnitude",
    )


def _add_sweep_options(parser: argparse.ArgumentParser, name: str | None) -> None:
    if name is None:
        _add_output(parser, "default: runs/compare/DATA-ARCH")
    else:
        _add_output(parser, f"default: runs/{name}", Path("runs", name))
    _add_data_dir(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    add("--workers", type=_COUNT, metavar="N", help="the number of parallel runs (default: one per core or GPU)")
    add("--scheduler", metavar="ADDRESS", help="send the runs to this Dask scheduler")
    parser.set_defaults(quick=False, report_only=False)


def _add_experiment_options(parser: argparse.ArgumentParser, name: str | None, seed_count: int) -> None:
    add, seeds = parser.add_argument, list(range(seed_count))
    add(
        "--seeds",
        "--seed",
        nargs="+",
        type=_SEED,
        default=seeds,
        metavar="N",
        help=f"default: {' '.join(map(str, seeds))}",
    )
    _add_sweep_options(parser, name)
    add("--report-only", action="store_true", help="rebuild the report from the records in --out, without training")
    if name is not None:
        add("--quick", action="store_true", help="a smoke test: one epoch on mnist-sample, written to OUT/quick")


def _add_train_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--algebra", metavar="NAME", help=_ALGEBRAS)
    add("--arch", metavar="NAME", help=f"{_ARCHITECTURES} (default for label maps: unet)")
    add("--dataset", help="mnist (default), cifar10, mnist-sample, a TFDS name, or the path of your own data")
    add("--activation", metavar="NAME", help=f"{_ACTIVATIONS} (default: the model family's)")
    add("--parameters", type=_COUNT, metavar="N", help="scale the network to this many real parameters")
    add("--l2", nargs="?", type=_PENALTY, const=5e-3, metavar="LAMBDA", help="L2 penalty; without a value, 5e-3")
    add("--recipe", metavar="NAME", help="paper (default for the paper's LeNets) or modern (default otherwise)")
    add("--optimizer", metavar="NAME", help="adam (default), sgd, or bb for Barzilai-Borwein")
    add(
        "--lr",
        dest="learning_rate",
        type=_LEARNING_RATE,
        metavar="RATE",
        help="the learning rate, real or complex: 1e-3, 1e-3-2e-4j (default: the recipe's)",
    )
    _add_fit_options(parser)
    add("--train-size", type=_COUNT, metavar="N", help="train on N examples, stratified and drawn by the seed")
    add("--augment", choices=_AUGMENTATIONS, help="phase rotates each complex example by a random global phase")
    add("--seed", type=_SEED, metavar="N", help="of the initial weights, the order and the augmentation (default: 0)")
    add("--deterministic", action="store_true", help="bit-exact resumption on a TensorFlow GPU, without XLA")
    add("--continue", dest="parent_run", type=_parse_path, metavar="RUN", help="train a finished run for --epochs more")
    _add_output(parser, "the run directory (default: one under runs/, named after the settings)")
    _add_data_dir(parser)
    _add_read_options(parser)


def _add_compare_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--dataset", required=True, metavar="PATH", help="the path of your own data, or a name as for scnn train")
    add("--arch", metavar="NAME", help=f"{_ARCHITECTURES} (default: chosen for the data)")
    add(
        "--algebra",
        dest="algebras",
        nargs="+",
        default=["real", "complex", "split"],
        metavar="NAME",
        help="default: real complex split",
    )
    add("--activation", dest="activations", nargs="+", metavar="NAME", help="default: one that suits every algebra")
    add("--parameters", nargs="+", type=_COUNT, metavar="N", help="real parameter counts; several give a curve")
    add("--train-size", nargs="+", type=_COUNT, metavar="N", help="training set sizes; several give a curve")
    add(
        "--lr",
        dest="learning_rate",
        nargs="+",
        type=_LEARNING_RATE,
        metavar="RATE",
        help="the rates from which validation data chooses (default: three around the recipe's)",
    )
    add("--augment", nargs="+", choices=_AUGMENTATIONS, help="as for scnn train; with both values, both are compared")
    add("--folds", type=_COUNT, metavar="K", help="cross-validate, by group if there are groups")
    _add_fit_options(parser)
    _add_experiment_options(parser, None, seed_count=3)
    _add_read_options(parser)


def _add_evaluate_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=_parse_path, metavar="RUN", help="the directory of a finished run")
    add("path", nargs="?", type=_parse_path, metavar="PATH", help="labeled data (default: the run's test split)")
    add("--plot", type=_parse_path, metavar="FILE", help="where to write the plot (default: in the run directory)")
    _add_data_dir(parser)


def _add_predict_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=_parse_path, metavar="RUN", help="the directory of a finished run")
    add("paths", nargs="+", type=_parse_path, metavar="PATH", help="files or directories, read as in training")
    add(
        "--out",
        dest="output_path",
        type=_parse_path,
        metavar="FILE",
        help="write values or a label map to a .npy, .npz, .csv, .h5 or .mat file, or a label map to a .png file",
    )
    parser.epilog = "Each output line has the input's name, then its class and that class's probability, or its values."


def _add_export_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=_parse_path, metavar="RUN", help="the directory of a finished run, or a .keras file")
    add("--format", required=True, choices=["savedmodel", "onnx", "litert"])
    add("--length", type=_COUNT, metavar="N", help="fix the input length of a model that takes any length")
    add("--out", dest="output_path", type=_parse_path, metavar="PATH", help="default: beside the model")


def _add_table2_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--algebra", nargs="+", choices=["real", "complex", "split"], help="default: all")
    add("--arch", nargs="+", choices=["baseline", "wide", "deep"], help="default: all")
    add("--column", nargs="+", choices=["mnist", "cifar10", "cifar10-l2"], help="default: all")
    add(
        "--recipe", choices=["paper", "modern"], default="paper", help="modern defaults to the wide networks without L2"
    )
    add("--rates", action="store_true", help="the six runs that choose the learning rates of the CIFAR-10 column")
    _add_experiment_options(parser, "table2", seed_count=1)
    parser.epilog = (
        "--algebra, --arch, --column and --seeds select what to train. The tables cover all records in --out."
    )


def _add_stepsize_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--trials", type=_COUNT, default=50, metavar="N", help="the number of trials in Figure 3 (default: 50)")
    add("--steps", type=_COUNT, default=2000, metavar="N", help="the number of steps per trial (default: 2000)")
    add("--lenets", action="store_true", help="train the LeNets on MNIST with complex learning rates instead")
    _add_sweep_options(parser, "stepsize")


COMMANDS: dict[str, tuple[str, Callable[[argparse.ArgumentParser], None]]] = {
    "train": ("Train one network and report its test metric.", _add_train_options),
    "compare": (
        "Compare algebras on a data set, at equal parameter counts and over several seeds.",
        _add_compare_options,
    ),
    "evaluate": ("Report a finished run's test metric, and plot its errors.", _add_evaluate_options),
    "predict": ("Predict the classes or values of new inputs with a finished run.", _add_predict_options),
    "export": ("Export a run's model, or a .keras file, as a SavedModel, ONNX or LiteRT file.", _add_export_options),
    "table2": ("Regenerate Table 2 and Figure 1 of Anderson (2017).", _add_table2_options),
    "ablation": (
        "Separate the effects of the algebra, the activation and the size, with LeNets on CIFAR-10.",
        lambda parser: _add_experiment_options(parser, "ablation", seed_count=5),
    ),
    "deformation": (
        "Measure the robustness of each algebra to rotated and sheared MNIST digits.",
        lambda parser: _add_experiment_options(parser, "deformation", seed_count=5),
    ),
    "stepsize": ("Regenerate Figures 2 and 3 of Zhang and Mandic (2016).", _add_stepsize_options),
}
"""The description and the options of each command. Its implementation is `run_command` in the module of its name."""


def create_parser() -> argparse.ArgumentParser:
    """Return the parser of the `scnn` command."""
    parser = _Parser(prog="scnn", description="Real, complex and split-complex neural networks for Keras.")
    parser.add_argument("--version", action="version", version=f"scnn {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, (description, add_options) in COMMANDS.items():
        add_options(subparsers.add_parser(name, help=description, description=description))
    return parser


def get_read_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments of `scnn.load_dataset` that the user set."""
    options = {keyword: getattr(arguments, keyword) for keyword in _READ_KEYWORDS}
    return {keyword: value for keyword, value in options.items() if value is not None and value is not False}
