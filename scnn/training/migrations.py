"""Migration of older record formats, in memory. Stored files are never changed."""

import math
from typing import Any

from scnn.data.migration import create_spec_from_format_2

FORMAT_VERSION = 3

_FORMAT_1_RECIPE_SETTINGS = {
    "paper": {"initial_deviation": 0.1},
    "modern": {"standardize": True, "schedule": "cosine", "tag": "modern"},
}


def _migrate_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """Format 1 implied some settings by the recipe's name, and divided all inputs by their largest modulus."""
    config, scale = record["config"], record["data"].get("scale", 1.0)
    # Pixels reach their white value. Other data may lie far below its maximum, so its lower bound is 0.
    is_pixels = scale > (record["data"].get("white") or math.inf) / 2
    return record | {
        "format": 2,
        "config": _FORMAT_1_RECIPE_SETTINGS[config["recipe"]] | config,
        "inputs": {"unit": scale, "peaks": [scale if is_pixels else 0.0, scale]},
    }


def _migrate_format_2(record: dict[str, Any]) -> dict[str, Any]:
    """Format 2 had no `DataSpec`."""
    return record | {"format": 3, "data": record["data"] | {"spec": create_spec_from_format_2(record)}}


_MIGRATIONS = {1: _migrate_format_1, 2: _migrate_format_2}


def migrate_record(record: dict[str, Any]) -> dict[str, Any]:
    """Return `record` in the current format."""
    while record["format"] < FORMAT_VERSION:
        record = _MIGRATIONS[record["format"]](record)
    return record
