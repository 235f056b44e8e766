"""Data sets: by name, from a user's files, or from arrays.

`readers` turns files into raw arrays. `spec_inference` infers a `DataSpec` from them, and `Dataset` adds the splits.
"""

from scnn.data.catalog import SAMPLE_DATASET
from scnn.data.dataset import Dataset
from scnn.data.source import DataSource, get_known_digest, load_dataset
from scnn.data.spec import DataSpec, Inputs
from scnn.data.split import Split

__all__ = ["SAMPLE_DATASET", "DataSource", "DataSpec", "Dataset", "Inputs", "Split", "get_known_digest", "load_dataset"]
