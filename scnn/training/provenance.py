"""The software and hardware on which a run trained."""

import json
import os
import platform
import shutil
import subprocess
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import loky

from scnn import backend


def describe_device() -> str:
    if accelerators := backend.list_accelerators():
        return f"GPU ({accelerators[0]})"
    thread_count = int(os.environ.get("TF_NUM_INTRAOP_THREADS") or 0) or loky.cpu_count()
    return f"CPU ({platform.machine()}, {thread_count} {'thread' if thread_count == 1 else 'threads'})"


def _get_commit() -> str | None:
    """Return the commit of a checkout, or of an installation from a git URL."""
    root = Path(__file__).parents[2]
    if (root / ".git").exists() and shutil.which("git"):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip() or None
    with suppress(metadata.PackageNotFoundError, KeyError):
        origin = json.loads(metadata.distribution("split-complex-cnn").read_text("direct_url.json") or "{}")
        return str(origin["vcs_info"]["commit_id"])
    return None


def get_provenance() -> dict[str, Any]:
    """Return the record's entries for the backend, the device, the library versions and the commit."""
    versions = {name: str(sys.modules[name].__version__) for name in ("scnn", "keras", backend.BACKEND, "numpy")}
    return {
        "backend": backend.BACKEND,
        "device": describe_device(),
        "versions": {"python": platform.python_version(), **versions},
        "commit": _get_commit(),
    }
