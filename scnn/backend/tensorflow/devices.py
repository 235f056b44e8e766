"""TensorFlow's devices and replicas."""

import os
from collections.abc import Sequence

import tensorflow as tf

from scnn import backend
from scnn.backend.common import CpuProfile, Tensor
from scnn.backend.tensorflow import private

CPU_PROFILE: CpuProfile = CpuProfile()

# If TensorFlow was imported before scnn could set this variable, child processes must still use the same kernels.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", str(int(private.uses_onednn())))


def list_accelerators() -> tuple[str, ...]:
    """Return the names of the GPUs or TPUs that the backend will use."""
    devices = [device for device in tf.config.get_visible_devices() if device.device_type != "CPU"]
    return tuple(
        tf.config.experimental.get_device_details(device).get("device_name", device.name) for device in devices
    )


def enable_determinism() -> None:
    """Select GPU kernels that return the same bits on every run. The CPU kernels already do."""
    if backend.list_accelerators():
        tf.config.experimental.enable_op_determinism()


def get_replica_count() -> int:
    """Return the number of replicas that each compute a part of a batch, under a `tf.distribute` strategy."""
    return int(tf.distribute.get_strategy().num_replicas_in_sync)


def sum_over_replicas(gradients: Sequence[Tensor]) -> list[Tensor]:
    """Return `gradients` as dense tensors, summed over the replicas of the current `tf.distribute` strategy."""
    dense_gradients = [backend.convert_to_tensor(gradient) for gradient in gradients]
    context = tf.distribute.get_replica_context()
    return list(context.all_reduce("SUM", dense_gradients)) if context else dense_gradients
