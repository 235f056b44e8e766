"""The `DataSpec` of a run whose record predates it."""

from collections.abc import Mapping
from typing import Any

from scnn.data.axes import AxisSpec, ExampleAxis
from scnn.data.preprocessing import InputScaling
from scnn.data.readers import FileSpec, MediaSpec
from scnn.data.spec import DataSpec
from scnn.data.targets import TargetSpec


def create_spec_from_format_2(record: Mapping[str, Any], examples: ExampleAxis | None = None) -> dict[str, Any]:
    """Return `record["data"]["spec"]` for a record of format 2.

    Args:
        examples: the run's example axis, from its source file. The record does not hold it.
    """
    data, inputs = record["data"], record["inputs"]
    input_shape = tuple(data["shape"])
    targets = None
    if values := data.get("values"):
        dtype = "complex64" if values["complex"] else "float32"
        targets = TargetSpec(**values, dtype=dtype, has_channel_axis=values["channels"] > 1)
    file_spec = FileSpec()
    if sample_rate := data.get("rate"):
        file_spec = FileSpec(media=MediaSpec(kind="audio", shape=input_shape, sample_rate=sample_rate))
    axis_spec = AxisSpec(example_axis=examples, iq_offset=0.0)  # these runs did not center unsigned samples
    return DataSpec(
        layout="signal" if input_shape[0] is None else "examples",
        task="regress" if targets else "classify",
        input_shape=input_shape,
        is_complex=data["complex"],
        scaling=InputScaling(inputs["unit"], data["scale"], data["white"], tuple(inputs["peaks"])),
        class_names=tuple(data["classes"]),
        targets=targets,
        sample_rate=sample_rate,
        input_axes=axis_spec,
        target_axes=axis_spec,
        file_spec=file_spec,
        is_legacy=True,
    ).to_dict()
