"""Synthetic records, to test the arithmetic of reports without training."""

import json
from dataclasses import asdict
from functools import cache

from scnn.data import get_known_digest, load_dataset
from scnn.training.migrations import FORMAT_VERSION


@cache
def describe_sample_data():
    return load_dataset("mnist-sample").to_record()


def create_record(config, test_error, accuracy=0.5, **entries):
    return {
        "format": FORMAT_VERSION,
        "config": asdict(config),
        "data": describe_sample_data() | {"digest": get_known_digest(config.dataset)},
        "history": [{"accuracy": accuracy, "val_accuracy": 0.4, "val_loss": 1.0}] * 2,
        "test_error": test_error,
        "parameters": {"real": 1234},
        **entries,
    }


def save_record(directory, name, record):
    path = directory / "records" / f"{name}.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(record))
    return path
