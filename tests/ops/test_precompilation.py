"""TensorFlow's XLA functions compile while the graph that calls them is traced."""

import os
import subprocess
import sys

from tests.checks import tensorflow_cpu_only

SCRIPT = """
import os, sys
import scnn, tensorflow as tf
from scnn.backend.tensorflow import precompilation

def count_compiled_functions():
    for futures in list(precompilation._compilations.values()):
        for future in futures.values():
            future.result()
    return len(os.listdir(sys.argv[1]))

def compute_gradients(x, bias):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = scnn.ops.modulus(scnn.ops.modrelu(x, bias, algebra="complex"), algebra="complex")
    return y, tape.gradient(y, x)

with scnn.backend.assume_batch_size(8):
    specs = tf.TensorSpec((None, 64, 32)), tf.TensorSpec((16,))
    graph = tf.function(compute_gradients, autograph=False).get_concrete_function(*specs)
print(count_compiled_functions())
for batch_size in (8, 5):
    graph(tf.ones((batch_size, 64, 32)), tf.ones((16,)))
    print(count_compiled_functions())
"""


@tensorflow_cpu_only
def test_the_first_call_compiles_nothing_for_the_assumed_batch_size(tmp_path):
    """TensorFlow's persistent cache gets one file for each compilation."""
    environment = os.environ | {"TF_XLA_FLAGS": f"--tf_xla_persistent_cache_directory={tmp_path}"}
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, tmp_path], env=environment, text=True)
    assert output.split() == ["4", "4", "8"]
