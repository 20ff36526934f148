"""Measures which of the library's patterns for TOSA are right, and writes `_backends/tosa/support.tsv`.

Each candidate op runs on OpInfo's samples, and on the same samples filled with extreme values, through the library's
steps alone. An op is right only if every sample matches eager PyTorch. Run it when the library's pin changes.
"""

import argparse
import importlib
import math
import os
import sys
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")
sys.path.extend(str(Path(__file__).parents[1] / "test/unit/support" / folder) for folder in ("", "samples"))

import aten_samples
import batches
import harness
import torch
from stamps import stamp
from torch.utils._pytree import tree_map_only

from torchopt._backends.backend import backends
from torchopt._backends.tosa.support import TABLE_PATH, is_plain
from torchopt._runtime.interpreter.errors import CannotRun
from torchopt._runtime.interpreter.isolation import isolated

# The ops that make up the bulk of a model. For the rest, our own lowering costs too little time to matter.
CANDIDATES = """
    add.Tensor add.Scalar sub.Tensor sub.Scalar mul.Tensor mul.Scalar div.Tensor div.Scalar neg reciprocal sqrt rsqrt
    exp tanh sigmoid relu gelu maximum minimum view unsqueeze permute transpose.int slice.Tensor cat sum.dim_IntList
    mm bmm matmul
""".split()
SAMPLES = 8


def with_extremes(tensor):
    extremes = [math.nan, math.inf, -math.inf, 0.0, -80.0, 80.0]
    flat = tensor.flatten().clone()
    count = min(len(extremes), len(flat))
    flat[torch.randperm(len(flat))[:count]] = torch.tensor(extremes[:count], dtype=tensor.dtype)
    return flat.reshape(tensor.shape)


def plain_calls(name, dtype=torch.float32):
    def is_plain_call(call):
        return is_plain(harness.op_module(name, *call[0], **call[1])[0].functions()[0].regions[0].first)

    calls = aten_samples.calls(name, dtype)
    if name.endswith(".Scalar"):  # OpInfo reaches few of these forms
        calls += [((torch.testing.make_tensor(3, 4, dtype=dtype, device="cpu"), n), {}) for n in (3, -2, 0.3, 300)]
    plain = list(filter(is_plain_call, calls))
    plain = plain[:: math.ceil(len(plain) / SAMPLES) or 1]
    return [(name, *call) for call in plain + tree_map_only(torch.Tensor, with_extremes, plain[-2:])]


def is_right(calls):
    if not calls:
        return False
    steps = backends()["tosa"]().library_steps()
    try:
        return isolated(lambda: bool(batches.check_calls(calls, *steps)), 60)
    except CannotRun as failure:  # also what a mismatch, a refusal or a crash in the child arrives as
        print(" ", " ".join(str(failure).split())[:160], file=sys.stderr)
        return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", help="measure only these candidates, such as mm, and keep the other rows")
    options = parser.parse_args()
    if unknown := set(options.ops) - set(CANDIDATES):
        parser.error(f"not a candidate: {', '.join(sorted(unknown))}")
    harness.run_passes(harness.op_module("aten.neg", torch.ones(2))[0], "canonicalize")  # imports what each child needs
    importlib.import_module("torchopt._runtime.interpreter.engine")
    for name in sorted("aten." + name for name in options.ops or CANDIDATES):
        torch.manual_seed(0)
        verdict = "right" if is_right(plain_calls(name)) else "wrong"
        print(name, verdict, flush=True)
        store_row(name, verdict)


def store_row(name, verdict):
    table = Path(TABLE_PATH)
    rows = [row for row in table.read_text().splitlines() if not row.startswith(("#", f"{name}\t"))]
    stamped = f"# Written by tools/measure_library.py from {stamp('torch', 'torch-mlir')}"
    header = f"{stamped}: each op, and how it fares on TOSA."
    table.write_text("\n".join([header, *sorted([*rows, f"{name}\t{verdict}"])]) + "\n")


if __name__ == "__main__":
    main()
