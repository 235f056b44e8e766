"""The number of runs that fit on this machine at once, and the environment of each worker."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from scnn import backend

BYTES_PER_RUN = 1.5 * 2**30
CGROUP_MEMBERSHIP_PATH = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")

_SINGLE_THREAD_ENVIRONMENT = {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1", "OMP_NUM_THREADS": "1"}
# By default, TensorFlow and JAX reserve most of a GPU's memory, which leaves none for a second worker.
_SHARED_GPU_ENVIRONMENT = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


def _iterate_memory_limits() -> Iterator[int]:
    """Yield the limits, in bytes, of all enclosing cgroups and of the Slurm job. psutil reports neither."""
    memberships = CGROUP_MEMBERSHIP_PATH.read_text().splitlines() if CGROUP_MEMBERSHIP_PATH.exists() else []
    for membership in memberships:
        _, controllers, cgroup_name = membership.split(":", 2)
        if controllers not in ("", "memory"):  # cgroup v2 has one hierarchy, and v1 has one per controller
            continue
        file_name = "memory.limit_in_bytes" if controllers else "memory.max"
        cgroup = PurePosixPath(cgroup_name.lstrip("/"))
        for directory in (cgroup, *cgroup.parents):
            with suppress(OSError, ValueError):  # the file is absent, or holds "max"
                yield int((CGROUP_ROOT / controllers / directory / file_name).read_text())
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE") or 0):
        yield megabytes * 2**20


def get_available_memory() -> int:
    """Return the number of bytes that new processes can use."""
    used_bytes = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - used_bytes for limit in _iterate_memory_limits())])


def create_worker_environments(worker_count: int | None = None) -> list[dict[str, str]]:
    """Return the environment variables of each local worker.

    By default there is one worker per GPU or, without a GPU, one single-threaded worker per core as far as the
    available memory allows. Workers in excess of the GPUs share them.
    """
    if gpu_count := len(backend.list_accelerators()):
        devices = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpu_count)))).split(",")
        return [
            {"CUDA_VISIBLE_DEVICES": devices[index % len(devices)], **_SHARED_GPU_ENVIRONMENT}
            for index in range(worker_count or gpu_count)
        ]
    if worker_count is None:
        import loky

        worker_count = max(1, min(loky.cpu_count(), int(get_available_memory() / BYTES_PER_RUN)))
    return [dict(_SINGLE_THREAD_ENVIRONMENT) for _ in range(worker_count)]
