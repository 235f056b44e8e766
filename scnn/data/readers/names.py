"""Parsing the role and the split from the name of an array, and finding arrays by key."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from scnn.errors import DataError

SPLITS = ("", "train", "val", "test")
"""The empty name stands for data that is not split."""

_ROLE_PATTERNS = {"x": re.compile("x|inputs?"), "y": re.compile("y|outputs?|labels?|targets?")}
_SPLIT = "(?P<train>train(?:ing)?)|(?P<val>val(?:id(?:ation)?)?)|(?P<test>test(?:ing)?)"
_SPLIT_PATTERN = re.compile(_SPLIT, re.IGNORECASE)
_TRAIN_WORD_PATTERN = re.compile(r"(?<![a-zA-Z])[tT]rain(ing)?(?![a-z])|Train(ing)?(?![a-z])")
_SUFFIX_PATTERN = re.compile(r"\.(npy|csv|tsv|sigmf(-meta|-data|\.gz|\.xz|\.zip)?)$", re.IGNORECASE)


def fold_name(name: str) -> str:
    """Return a form of `name` that does not depend on its case or its Unicode normalization."""
    return unicodedata.normalize("NFKC", name).casefold().strip()


def format_names(names: Iterable[str], limit: int = 12) -> str:
    """Join names for a message, and abbreviate a long list."""
    names = list(names)
    text = ", ".join(names[:limit])
    return f"{text} and {len(names) - limit:,} more" if len(names) > limit else text


def remove_suffix(name: str) -> str:
    """Remove the file suffix from the name of an array that is a file."""
    return _SUFFIX_PATTERN.sub("", name)


def parse_split_name(name: str) -> str | None:
    """Return `"train"`, `"val"` or `"test"` if `name` is a spelling of that split, such as `Validation`."""
    match = _SPLIT_PATTERN.fullmatch(name)
    return match.lastgroup if match else None


def _remove_separators(name: str) -> str:
    return re.sub(r"[\W_]+", "", fold_name(name))


def _iterate_readings(name: str) -> Iterator[tuple[str, str]]:
    """Yield each way to read `name` as a stem and a split."""
    name = remove_suffix(name)
    yield _remove_separators(name), ""
    for match in _SPLIT_PATTERN.finditer(name):
        yield _remove_separators(name[: match.start()] + name[match.end() :]), str(match.lastgroup)


def parse_array_name(name: str) -> tuple[str, str] | None:
    """Return the role and the split: `("x", "train")` for `x_train`, `train/input.csv` and `XTrain`."""
    for stem, split in _iterate_readings(name):
        for role, pattern in _ROLE_PATTERNS.items():
            if pattern.fullmatch(stem):
                return role, split
    return None


def find_by_role(names: Iterable[str], role: str, path: Path) -> dict[str, str]:
    """Return, by split, the array that has a standard name for the role `"x"` or `"y"`."""
    names_by_split: dict[str, str] = {}
    for name in names:
        name_role, split = parse_array_name(name) or ("", "")
        if name_role == role and names_by_split.setdefault(split, name) != name:
            keyword = "input_key" if role == "x" else "target_key"
            raise DataError(
                f"{path} holds {format_array_name(role, split)} twice, as {names_by_split[split]} and as {name}. "
                f"Remove one, or select one with `{keyword}`."
            )
    return names_by_split


def find_by_key(names: Iterable[str], key: str) -> dict[str, str]:
    """Return, by split, the arrays that `key` names: `kinematics` finds `kinematics_train` and `test/kinematics`.

    A key for the training split, such as `train.x`, also finds its counterparts in the other splits.
    """
    key = remove_suffix(key)
    stem = _remove_separators(_TRAIN_WORD_PATTERN.sub("", key)) or _remove_separators(key)
    candidates: dict[str, list[str]] = {}
    for name in names:
        for name_stem, split in set(_iterate_readings(name)):
            if name_stem == stem:
                candidates.setdefault(split, []).append(name)
    return {split: _select_closest_name(matches, key) for split, matches in candidates.items()}


def _select_closest_name(names: Sequence[str], key: str) -> str:
    """Among names that differ only in case or separators, return the one that is spelled as `key` is."""

    def get_spelling(name: str) -> str:
        return _SPLIT_PATTERN.sub("", remove_suffix(name)).replace(".", "/").strip("/_- ")

    matches = names if len(names) == 1 else [name for name in names if get_spelling(name) == get_spelling(key)]
    if len(matches) != 1:
        raise DataError(f"The key {key!r} matches several arrays: {format_names(names)}. Rename or remove the others.")
    return matches[0]


def format_array_name(stem: str, split: str) -> str:
    return f"{stem}_{split}" if split else stem


def select_splits(available: Sequence[str], requested: Sequence[str]) -> dict[str, str]:
    """Map each split to read to its name in the result. Beside other splits, unsplit data is the training split."""
    for split in requested:
        if split in available:
            return {split: split}
    ordered = [split for split in SPLITS if split in available]
    return {split: split or ("train" if len(ordered) > 1 else "") for split in ordered}
