"""The node tests that come with the installed `onnx`, as files in older releases and as code in newer ones."""

import re
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

RANDOM = r"bernoulli|random|multinomial|training_dropout(?!_zero_ratio)"
# The results that a release has for these contradict onnxruntime, and the other release.
MISTAKEN = {
    "1.21": r"qlinearmatmul_.D_int8|maxunpool_export_with_output_shape|resize_downsample_scales_\w+_align_corners"
    r"|attention_\w+_qk_matmul_(softcap|bias(_.d_mask(_causal)?)?)$",
    "1.24": r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
}


def node_tests():
    """Names, and functions that give the model, its inputs and its outputs, or None unless all are ordinary tensors."""
    left_out = "|".join(filter(None, [RANDOM, MISTAKEN.get(onnx.__version__.rpartition(".")[0])]))
    with np.errstate(all="ignore"):
        tests = sorted(load_model_tests(kind="node"), key=lambda test: test.name)
    return [(test.name, partial(_loaded, test)) for test in tests if not re.search(left_out, test.name)]


def _is_ordinary(value):
    name = onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type)
    return not re.search(r"UNDEFINED|STRING|FLOAT[468]|INT[24]$", name)


def _loaded(test):
    model = onnx.load(Path(test.model_dir, "model.onnx")) if test.model_dir else test.model
    graph = model.graph
    if not all(map(_is_ordinary, [*graph.input, *graph.output])) or any(node.domain for node in graph.node):
        return None
    if test.model_dir:
        sides = [
            [onnx.load_tensor(Path(test.model_dir, f"test_data_set_0/{side}_{at}.pb")) for at in range(len(values))]
            for side, values in (("input", graph.input), ("output", graph.output))
        ]
    else:
        sides = test.data_sets[0]
    return model, *(
        [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in side] for side in sides
    )
