"""Times the four fine networks of Brousseau's Table 5.4, with random weights. Requires the onnx package."""

import time
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx.helper import make_graph, make_model_gen_version, make_node, make_opsetid, make_tensor_value_info

HIDDEN_UNIT_COUNT = 1024
OUTPUT_COUNT = 2
BATCH_SIZE = 2  # both eyes
TIMED_FRAME_COUNT = 200
INPUT_NAME = "0"  # node N reads tensor "N" and writes tensor "N + 1"


class ThesisArchitecture(NamedTuple):
    input_size_px: int  # after the downscaling of Table 5.3
    convolutions: list[tuple[int, int]]  # the filter count and kernel size of each layer

    @property
    def input_shape(self) -> tuple[int, int, int, int]:
        return BATCH_SIZE, 1, self.input_size_px, self.input_size_px


ARCHITECTURES = {
    "pupil": ThesisArchitecture(64, [(8, 4), (32, 6), (8, 3), (32, 6)]),
    "glint a": ThesisArchitecture(32, [(64, 5), (8, 3), (64, 5)]),
    "glint b": ThesisArchitecture(32, [(16, 4), (48, 3), (48, 6)]),
    "classifier": ThesisArchitecture(64, [(8, 7)]),
}


def build_model(architecture: ThesisArchitecture) -> onnx.ModelProto:
    """Build a network with `architecture`.

    Batch normalization is assumed to be folded, and a dense layer replaces the more expensive centre-of-mass layer.
    """
    rng = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    initializers = []

    def add_node(operator_name: str, *weight_shapes: tuple[int, ...], **attributes: object) -> None:
        weight_names = [f"weights {len(nodes)} {index}" for index in range(len(weight_shapes))]
        for name, shape in zip(weight_names, weight_shapes, strict=True):
            initializers.append(onnx.numpy_helper.from_array(rng.normal(0, 0.05, shape).astype(np.float32), name))
        nodes.append(make_node(operator_name, [str(len(nodes)), *weight_names], [str(len(nodes) + 1)], **attributes))

    channel_count = 1
    size_px = architecture.input_size_px
    for filter_count, kernel_size in architecture.convolutions:
        kernel_shape = (filter_count, channel_count, kernel_size, kernel_size)
        add_node("Conv", kernel_shape, (filter_count,), auto_pad="SAME_UPPER")
        add_node("Relu")
        add_node("MaxPool", kernel_shape=(2, 2), strides=(2, 2))
        channel_count = filter_count
        size_px //= 2
    add_node("Flatten")
    add_node("Gemm", (channel_count * size_px**2, HIDDEN_UNIT_COUNT), (HIDDEN_UNIT_COUNT,))
    add_node("Relu")
    add_node("Gemm", (HIDDEN_UNIT_COUNT, OUTPUT_COUNT), (OUTPUT_COUNT,))
    input_info = make_tensor_value_info(INPUT_NAME, onnx.TensorProto.FLOAT, architecture.input_shape)
    output_info = make_tensor_value_info(str(len(nodes)), onnx.TensorProto.FLOAT, (BATCH_SIZE, OUTPUT_COUNT))
    graph = make_graph(nodes, "thesis", [input_info], [output_info], initializers)
    return make_model_gen_version(graph, opset_imports=[make_opsetid("", 17)])


def measure_thesis_networks_ms() -> float:
    """Return the CPU time per frame of all four networks, on one thread."""
    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = session_options.inter_op_num_threads = 1
    sessions_with_inputs = []
    for architecture in ARCHITECTURES.values():
        session = onnxruntime.InferenceSession(build_model(architecture).SerializeToString(), session_options)
        input_tensors = {INPUT_NAME: np.random.default_rng(0).random(architecture.input_shape, np.float32)}
        session.run(None, input_tensors)
        sessions_with_inputs.append((session, input_tensors))
    start_s = time.process_time()
    for _ in range(TIMED_FRAME_COUNT):
        for session, input_tensors in sessions_with_inputs:
            session.run(None, input_tensors)
    return 1000 * (time.process_time() - start_s) / TIMED_FRAME_COUNT
