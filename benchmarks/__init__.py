"""Benchmarks of scnn beside real Keras networks and other complex-valued libraries, called peers.

Run `python -m benchmarks --help` from the repository root.
"""

import os

# These are read when a framework is imported. Keras's backend shares the GPU with the PyTorch peers, so it must not
# reserve the memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import scnn  # noqa: F401  (it enables oneDNN, if it is imported before Keras)
