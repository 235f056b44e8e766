"""Atomic writes and directory locks. After a crash or a full disk, a file has either its old or its new content."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from scnn.errors import OutputError, RunError

_LOCK_TIMEOUT_SECONDS = 2
"""A process that was just killed can take a moment to release its lock."""


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block succeeds."""
    temporary_path = path.with_name(f".partial-{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {os.strerror(error.errno) if error.errno else error}.") from error
    finally:
        if temporary_path.exists():
            temporary_path.unlink()


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n")


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory`, lock it against other processes, and remove the temporary files of interrupted writes."""
    lock = FileLock(directory / ".lock", timeout=_LOCK_TIMEOUT_SECONDS)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise RunError(
            f"Another process is using {directory}. Wait for it, or choose another `output_directory`."
        ) from None
    except OSError as error:
        raise OutputError(
            f"Cannot write to the directory {directory}: {error.strerror}. Choose another `output_directory`."
        ) from error
    try:
        for temporary_path in directory.glob(".partial-*"):
            temporary_path.unlink()
        yield
    finally:
        lock.release()
