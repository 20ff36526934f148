"""What `torchopt-run` does with a loaded program. It needs neither the compiler nor torch."""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

SHOWN_ELEMENTS = 16
_USUAL_SIZE = 4  # of a dynamic axis of a random input


class Request(NamedTuple):
    file: str
    inputs: str | None
    entry: str | None
    seed: int
    engine: str | None
    weights: str | None
    threads: int | None
    benchmark: bool
    profile: bool
    compare: str | None
    tolerance: float | None
    report: str | None
    dump: str | None
    as_json: bool
    packs: bool  # the results go to a file


class Answer(NamedTuple):
    text: str
    results: bytes = b""


def run_artifact(request: Request) -> Answer:
    """Raises ValueError or RuntimeError."""
    import numpy as np

    from torchopt._compile.loading import load

    start = time.perf_counter()
    program = load(request.file, engine=request.engine, weights=request.weights, threads=request.threads)
    seconds, signature = time.perf_counter() - start, signature_for(program, request.entry)
    np.random.seed(request.seed % 2**32)
    inputs = read_inputs(request.inputs, signature) if request.inputs else _random_inputs(signature)
    return run_program(request, program, signature, inputs, seconds)


def signature_for(program: Any, entry: str | None) -> Any:
    signature = program._signatures.get(entry) if entry else program._default
    if signature is None:
        known = ", ".join(f"`{name}`" for name in program._signatures)
        raise ValueError(f"there is no function `{entry or 'forward'}`; choose one of {known} with `--entry`")
    return signature


def read_inputs(path: str, signature: Any) -> list[Any]:
    from torchopt._runtime import npz
    from torchopt._runtime.values import numpy_dtype

    arrays, slots = npz.read_inputs(path, [slot.name for slot in signature.arguments]), signature.arguments
    if len(arrays) != len(slots):
        raise ValueError(f"`{signature.name}` takes {len(slots)} input{'s' * (len(slots) != 1)}, not {len(arrays)}")
    wanted = [numpy_dtype(slot.dtype) for slot in slots]
    # A file has f32 in place of the floats that it lacks.
    return [x.astype(dtype) if dtype.isbuiltin != 1 and x.dtype.kind == "f" else x for x, dtype in zip(arrays, wanted)]


def _random_inputs(signature: Any) -> list[Any]:
    """Integers are ones, which suits most indices and masks."""
    import numpy as np

    from torchopt._runtime.values import numpy_dtype

    inputs = []
    for slot in signature.arguments:
        shape, dtype = [_USUAL_SIZE if size is None else size for size in slot.shape or ()], numpy_dtype(slot.dtype)
        inputs.append(np.asarray(np.ones(shape) if dtype.kind in "biu" else np.random.standard_normal(shape), dtype))
    return inputs


def run_program(request: Request, program: Any, signature: Any, inputs: Sequence[Any], load_seconds: float) -> Answer:
    import numpy as np

    from torchopt._runtime import measuring, npz
    from torchopt._runtime.signature import describe

    kind = program._kind_of(inputs)
    results = {f"out{at}": np.asarray(kind.to_array(x)) for at, x in enumerate(program._run(signature, inputs))}
    packed = npz.pack_arrays(results) if request.packs else b""
    if request.benchmark or request.profile:
        measure = measuring.profile if request.profile else partial(measuring.benchmark, load_seconds=load_seconds)
        table = measure(program, signature, inputs)
        return Answer(table.json() if request.as_json else str(table), packed)
    lines = [
        f"{name}: {npz.preview(x, describe(x.dtype.name, x.shape), SHOWN_ELEMENTS)}\n" for name, x in results.items()
    ]
    return Answer("" if request.packs else "".join(lines), packed)
