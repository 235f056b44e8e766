"""Reporting why the backend does not use a machine's GPU."""

import os
import re
import shutil
import subprocess
import sys

from scnn import backend

_PROBE_SCRIPT = "from scnn import backend; backend.list_accelerators()"
_FAILURE_PATTERN = re.compile(r"cuInit|dlopen|Could not (?:find|load)|CUDA.*(?:error|not installed|initiali[sz]ation)")


def report_unused_gpu() -> None:
    """Print one line with the cause if an NVIDIA driver is installed and the backend finds no GPU."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    is_cpu_selected = "cpu" in (os.environ.get("JAX_PLATFORMS"), os.environ.get("KERAS_TORCH_DEVICE"))
    if backend.list_accelerators() or is_hidden or is_cpu_selected or not shutil.which("nvidia-smi"):
        return
    # The backend logs the cause only at import, and this process has fixed its log level. Import it in a new one.
    environment = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    probe = subprocess.run([sys.executable, "-P", "-c", _PROBE_SCRIPT], env=environment, capture_output=True, text=True)
    failure_lines = filter(_FAILURE_PATTERN.search, probe.stderr.splitlines())
    causes = (line.rpartition("] ")[2].partition(". ")[0] for line in failure_lines)
    print(f"The GPU is not used: {next(causes, f'{backend.BACKEND} finds none')}.", file=sys.stderr, flush=True)
