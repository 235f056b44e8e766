"""The launcher, with a stub in place of the command."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SCRIPT = """import os, signal, sys, threading, time, scnn_launcher
def run_stub(*arguments):
{body}
scnn_launcher._run_command = run_stub
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.exit(scnn_launcher.main(["train"]))
"""
RAISE_SIGINT = f"signal.raise_signal({signal.SIGINT:d})"


def launch_stub(body, **environment):
    script = SCRIPT.format(body="\n".join(f"    {line}" for line in body.splitlines()))
    options = {"cwd": ROOT, "env": environment or None, "timeout": 50}
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    "body",
    [
        RAISE_SIGINT,
        f"try: {RAISE_SIGINT}\nexcept BaseException: raise RuntimeError('wrapped')",
        f"class A:\n    def __del__(self): {RAISE_SIGINT}\nA()\ntime.sleep(99)",
        f"threading.Thread(target=time.sleep, args=[99]).start()\n{RAISE_SIGINT}",
    ],
    ids=["plain", "wrapped", "swallowed", "blocked by a thread"],
)
def test_ctrl_c_ends_the_command_with_one_line(body):
    result = launch_stub(body)
    assert result.returncode == 130
    assert result.stderr.strip() == "Interrupted. The same command continues from what was saved."


def test_a_missing_library_is_named_with_the_required_python_version():
    result = launch_stub("sys.version_info = (3, 15)\nimport not_installed")
    assert result.returncode == 1 and result.stderr.count("\n") == 1 and "needs Python 3.14" in result.stderr
    assert "the module not_installed" in launch_stub("sys.version_info = (3, 14)\nimport not_installed").stderr


def test_gpu_memory_grows_on_demand_by_default():
    names = "TF_FORCE_GPU_ALLOW_GROWTH", "XLA_PYTHON_CLIENT_PREALLOCATE"
    environment = {name: value for name, value in os.environ.items() if name not in names}
    body = f"print(*map(os.getenv, {names}))"
    assert launch_stub(body, **environment).stdout == "true false\n"
    assert launch_stub(body, **environment, TF_FORCE_GPU_ALLOW_GROWTH="false").stdout == "false false\n"


@pytest.mark.parametrize(("argv", "status"), [(["--help"], 0), (["--version"], 0), (["train", "--epochs", "x"], 2)])
def test_help_and_usage_errors_import_no_framework(argv, status):
    command = [sys.executable, "-X", "importtime", "-m", "scnn_launcher", *argv]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == status and "scnn.cli.parser" in modules and not modules & {"keras", "numpy"}
