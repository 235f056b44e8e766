"""Functions shared by the readers' tests."""

import json

import numpy as np

from scnn.data.readers import FileSpec, ReadOptions, read_inputs, read_splits


def read_dataset(path, **options):
    """Return the splits, the `FileSpec` after a round trip through JSON, and the notes as one string."""
    options = {
        name: (value,) if name in ("input_key", "target_key") and isinstance(value, str) else value
        for name, value in options.items()
    }
    splits, file_spec, notes = read_splits(path, ReadOptions(**options))
    restored_spec = FileSpec.from_dict(json.loads(json.dumps(file_spec.to_dict())))
    assert restored_spec == file_spec
    return splits, restored_spec, "\n".join(notes)


def read_unlabeled(paths, file_spec):
    return np.concatenate([split.x[:] for split, _ in read_inputs(paths, file_spec)])


def create_path(directory, *parts):
    """Return a path below `directory`, and create its parents."""
    path = directory.joinpath(*map(str, parts))
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def generate_signal(rng, *shape):
    return rng.normal(size=(*shape, 2)).astype(np.float32).view(np.complex64)[..., 0]


def write_sigmf(path, samples, datatype="cf32_le", sample_rate=1e6, channel_count=1):
    """Write a pair of files by hand, as the SigMF specification describes them. Return the metadata file."""
    metadata = {
        "global": {
            "core:datatype": datatype,
            "core:sample_rate": sample_rate,
            "core:num_channels": channel_count,
            "core:version": "1.2.0",
        },
        "captures": [{"core:sample_start": 0}],
        "annotations": [],
    }
    samples.tofile(path.with_suffix(".sigmf-data"))
    path.with_suffix(".sigmf-meta").write_text(json.dumps(metadata))
    return path.with_suffix(".sigmf-meta")
