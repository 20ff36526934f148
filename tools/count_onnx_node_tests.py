"""Compiles the node tests of the installed `onnx` package, runs them, and counts how many are right.

    python tools/count_onnx_node_tests.py                                  # the figure in the README
    python tools/count_onnx_node_tests.py --target tosa --constant-operands

It lists each test that is not right, and exits with status 1 if one is wrong.
"""

import argparse
import collections
import os
import sys
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")
sys.path.extend(str(Path(__file__).parents[1] / "test/unit" / name) for name in ("support", "onnx"))

import harness
import numpy as np
import onnx
from onnx_checking import check
from onnx_node_tests import node_tests

from torchopt._importers.onnx.protos import BadModel
from torchopt._runtime.interpreter.errors import CannotRun


def store_operands(model: onnx.ModelProto, inputs: list[np.ndarray]) -> None:
    """Makes initializers of shapes, axes and scales, as real models have them."""
    graph = model.graph
    for at in reversed(range(1, len(inputs))):
        if inputs[at].ndim <= 1 and (inputs[at].dtype == np.int64 or graph.input[at].name in ("scales", "roi")):
            graph.initializer.append(onnx.numpy_helper.from_array(inputs.pop(at), graph.input.pop(at).name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--target", choices=[*harness.BACKENDS, "torch"], default="linalg")
    parser.add_argument("--constant-operands", action="store_true", help=store_operands.__doc__)
    parser.add_argument("--match", default="", help="only the tests whose names contain this")
    options, counts = parser.parse_args(), collections.Counter[str]()
    for name, load in node_tests():
        if options.match not in name or (case := load()) is None:
            continue
        if options.constant_operands:
            store_operands(*case[:2])
        try:
            check(*case, None if options.target == "torch" else options.target)
            counts["right"] += 1
        except (harness.Refused, BadModel, CannotRun, AssertionError) as error:
            verdict = {AssertionError: "wrong", harness.Refused: "refused", BadModel: "refused"}.get(
                type(error), "failed"
            )
            counts[verdict] += 1
            print(name, verdict, " ".join(str(error).split())[:200], sep="\t", flush=True)
    share = counts["right"] / max(counts.total(), 1)
    print(f"onnx {onnx.__version__} on {options.target}: {share:.1%} of {counts.total()} right, {dict(counts)}")
    sys.exit(counts["wrong"] > 0)


if __name__ == "__main__":
    main()
