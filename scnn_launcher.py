"""The entry point of the `scnn` command. It lies outside the package, because importing that loads Keras."""

import argparse
import importlib.util
import logging
import os
import signal
import sys
import threading
from collections.abc import Sequence

DEFAULT_ENVIRONMENT = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    # By default, TensorFlow and JAX each reserve a whole GPU, which leaves no memory for the workers of a sweep.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
INTERRUPTED_STATUS = 130
SHUTDOWN_TIMEOUT_SECONDS = 2


def _silence_stderr() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _install_interrupt_handler(stderr_descriptor: int) -> threading.Event:
    """Make Ctrl-C end the process, and return the event that it sets.

    Libraries can wrap or swallow a `KeyboardInterrupt`, and their threads can block the exit, so a timer forces it.
    All files are written atomically, which makes an exit safe at any moment.
    """
    interrupted = threading.Event()

    def handle_interrupt(*_: object) -> None:
        if not interrupted.is_set():
            interrupted.set()
            os.write(stderr_descriptor, b"\nInterrupted. The same command continues from what was saved.\n")
            _silence_stderr()
            timer = threading.Timer(SHUTDOWN_TIMEOUT_SECONDS, os._exit, [INTERRUPTED_STATUS])
            timer.daemon = True
            timer.start()
        raise KeyboardInterrupt

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # A background job ignores SIGINT.
        signal.signal(signal.SIGINT, handle_interrupt)
    return interrupted


def _describe_missing_module(module_name: str | None) -> str:
    version = "{}.{}".format(*sys.version_info)
    if version != "3.14":
        return (
            f"scnn needs Python 3.14, the latest for which TensorFlow has a build. This is {version}: see the README."
        )
    return f"scnn needs the module {module_name}, which is not installed. Install the package as the README says."


def _parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    """Parse the command line without running `scnn/__init__.py`, which takes seconds to import Keras."""
    is_imported = "scnn" in sys.modules
    if not is_imported:
        spec = importlib.util.find_spec("scnn")
        assert spec is not None
        sys.modules["scnn"] = importlib.util.module_from_spec(spec)
    try:
        from scnn.cli.parser import create_parser

        return create_parser().parse_args(argv)
    finally:
        if not is_imported:
            for name in [name for name in sys.modules if name.partition(".")[0] == "scnn"]:
                del sys.modules[name]


def _run_command(arguments: argparse.Namespace, stderr_descriptor: int) -> int:
    is_quiet = os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3"
    if is_quiet:  # TensorFlow's libraries write to stderr while they load, before they read the log level.
        _silence_stderr()
    try:
        from scnn import backend, cli

        backend.list_accelerators()
    finally:
        os.dup2(stderr_descriptor, 2)
    if is_quiet:
        for library in ("tensorflow", "absl", "tf2onnx"):
            logging.getLogger(library).setLevel(logging.ERROR)
    return cli.run_command(arguments)


def main(argv: Sequence[str] | None = None) -> int:
    os.environ.update(DEFAULT_ENVIRONMENT | os.environ)
    stderr_descriptor = os.dup(2)
    interrupted = _install_interrupt_handler(stderr_descriptor)
    try:
        status = _run_command(_parse_arguments(argv), stderr_descriptor)
    except BaseException as error:
        if interrupted.is_set():
            return INTERRUPTED_STATUS
        if isinstance(error, ModuleNotFoundError):
            sys.exit(_describe_missing_module(error.name))
        raise
    return INTERRUPTED_STATUS if interrupted.is_set() else status


if __name__ == "__main__":
    sys.exit(main())
