"""Train real and complex U-Nets on the Flevoland scene, under two protocols, and write the table and the plots.

Usage: python results/polsar/measure.py flevoland.npz [--protocols NAME ...] [--epochs N] [--seeds N ...] [--out DIR]
"""

import argparse
import itertools
import json
import statistics
from pathlib import Path

import numpy as np

import scnn
from scnn.inference.map_plots import plot_label_maps
from scnn.training.plots import save_figure
from scnn.training.records import get_config

PROTOCOLS = {"random": "138 random pixels per class", "blocks": "Spatial blocks"}
ALGEBRAS = ("real", "complex")
PIXELS_PER_CLASS = 138
VALIDATION_PIXELS_PER_CLASS = 14
PARAMETERS = 88_000
METRICS = {
    "test_overall_accuracy": ("Overall accuracy (%)", 2),
    "test_mean_class_accuracy": ("Mean per-class accuracy (%)", 2),
    "test_kappa": ("Kappa", 4),
}


def create_datasets(path: Path) -> dict[str, scnn.Dataset]:
    """Return the data set of each protocol. The random pixels, which include the validation pixels, are drawn once."""
    with np.load(path) as arrays:
        x, y = arrays["x"], arrays["y"]
    rng = np.random.default_rng(0)
    y_train, y_val = np.zeros_like(y), np.zeros_like(y)
    for label in np.unique(y[y > 0]):
        positions = rng.choice(np.flatnonzero(y == label), PIXELS_PER_CLASS, replace=False)
        y_train.flat[positions[:-VALIDATION_PIXELS_PER_CLASS]] = label
        y_val.flat[positions[-VALIDATION_PIXELS_PER_CLASS:]] = label
    splits = {"validation_data": (x, y_val), "test_data": (x, y - y_train - y_val)}
    return {
        "random": scnn.Dataset.from_arrays(x, y_train, **splits, ignore_label=0, name="flevoland-random"),
        "blocks": scnn.Dataset.from_arrays(x, y, ignore_label=0, name="flevoland-blocks"),
    }


def list_record_paths(directory: Path, protocol: str, algebra: str, seed: int | str = "*") -> list[Path]:
    return list(directory.glob(f"records/flevoland-{protocol}-{algebra}-unet-modern-seed{seed}-*.json"))


def format_table(directory: Path) -> str:
    """Return the mean and the standard deviation over the seeds of the records in `directory`, as Markdown."""
    headers = ["Split", "Algebra", "Real parameters", "Epochs", "Seeds", *(label for label, _ in METRICS.values())]
    rows = [headers, ["---"] * 2 + ["--:"] * (len(headers) - 2)]
    for (protocol, description), algebra in itertools.product(PROTOCOLS.items(), ALGEBRAS):
        records = [json.loads(path.read_bytes()) for path in list_record_paths(directory, protocol, algebra)]
        if len(records) < 2:
            continue
        row = [
            description,
            algebra,
            f"{records[0]['parameters']['real']:,}",
            records[0]["config"]["epochs"],
            len(records),
        ]
        for name, (_, digits) in METRICS.items():
            values = [record[name] for record in records]
            row.append(f"{statistics.mean(values):.{digits}f} ± {statistics.stdev(values):.{digits}f}")
        rows.append(row)
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="an .npz file with the scene x and its label map y")
    parser.add_argument("--protocols", nargs="+", choices=PROTOCOLS, default=list(PROTOCOLS))
    parser.add_argument("--epochs", type=int, help="default: the recipe's")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--out", type=Path, default=Path("runs/polsar"), help="runs with a record there are skipped")
    arguments = parser.parse_args()
    datasets = create_datasets(arguments.path)
    (arguments.out / "records").mkdir(parents=True, exist_ok=True)
    for seed, protocol, algebra in itertools.product(arguments.seeds, arguments.protocols, ALGEBRAS):
        if list_record_paths(arguments.out, protocol, algebra, seed):
            continue
        run = scnn.train_model(
            datasets[protocol],
            algebra=algebra,
            arch="unet",
            parameters=PARAMETERS,
            input_transform="log",
            epochs=arguments.epochs,
            seed=seed,
        )
        if seed == 0 and algebra == "complex":
            title = (
                f"{PROTOCOLS[protocol]}, complex, seed 0: overall accuracy {run.record['test_overall_accuracy']:.2f}%"
            )
            save_figure(plot_label_maps(run.create_report(), title), arguments.out / f"{protocol}.png")
        record_path = arguments.out / f"records/{get_config(run.record).get_run_name()}.json"
        record_path.write_text(json.dumps(run.record) + "\n", encoding="utf-8")
    table = format_table(arguments.out)
    (arguments.out / "polsar.md").write_text(table, encoding="utf-8")
    print(table)


if __name__ == "__main__":
    main()
