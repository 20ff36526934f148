"""Moving weights to a safetensors file and back."""

import math
import random

import pytest
import safetensors.torch
import torch
from harness import Refused, backend, execute, run_passes

from torchopt._core.diagnostics import codes
from torchopt._core.facts import dtypes
from torchopt.api import Module

ELEMENT_TYPES = [dtype for dtype in dtypes.BY_CODE.values() if dtype.kind != "quant"]


def noise(dtype, count, seed=0):
    """Any bit patterns, so NaN with payloads among them."""
    data = random.Random(seed).randbytes(count * max(dtype.bits // 8, 1))
    return bytes(byte & 1 for byte in data) if dtype is dtypes.BOOL else data


def program(*weights):
    """A function that returns literals, each given as (dtype, shape, data, resource name or None)."""
    lines, types, resources = [], [], []
    for index, (dtype, shape, data, name) in enumerate(weights):
        types.append(f"!torch.vtensor<{list(shape)},{dtype}>")
        value = f"dense_resource<{name}>" if name else f'dense<"0x{data.hex()}">'
        tensor = f"tensor<{'x'.join(map(str, shape))}x{dtype}>"
        lines.append(f"%{index} = torch.vtensor.literal({value} : {tensor}) : {types[-1]}")
        if name and data:
            resources.append(f'{name}: "0x{max(dtype.bits // 8, 1):02x}000000{data.hex()}"')
    lines.append(f"return {', '.join(f'%{index}' for index in range(len(weights)))} : {', '.join(types)}")
    body = "\n".join(lines)
    section = f"{{-# dialect_resources: {{ builtin: {{ {', '.join(resources)} }} }} #-}}" if resources else ""
    return f"func.func @forward() -> ({', '.join(types)}) {{\n{body}\n}}\n{section}"


def floats(seed, name="w", count=64):
    return dtypes.FLOAT32, [count], torch.arange(seed, seed + count).float().numpy().tobytes(), name


def apply(text, *passes):
    module = Module.parse(text)
    run_passes(module, *passes)
    return str(module)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "weights.safetensors"


def out(file, options=""):
    return f"torch-externalize-weights{{file={file} {options}}}"


def back(file, options=""):
    return f"torch-internalize-weights{{file={file} {options}}}"


def refusal(text, step):
    with pytest.raises(Refused) as caught:
        apply(text, step)
    assert {diagnostic.code for diagnostic in caught.value.diagnostics} == {codes.WEIGHTS_FILE}
    return str(caught.value)


@pytest.mark.parametrize("shape", [[3, 50], [300, 250]])
@pytest.mark.parametrize("as_resource", [False, True])
def test_every_dtype_comes_back_bit_for_bit(file, shape, as_resource):
    text = program(
        *[
            (dtype, shape, noise(dtype, math.prod(shape), dtype.code), f"w{dtype.code}" if as_resource else None)
            for dtype in ELEMENT_TYPES
        ]
    )
    small = apply(text, out(file))
    assert '"0x' not in small and small.count("dense_resource<weight_") == len(ELEMENT_TYPES)
    assert apply(small, back(file)) == str(Module.parse(text))
    stored = {x.view(torch.uint8).numpy().tobytes() for x in safetensors.torch.load_file(file).values()}
    assert stored == {noise(dtype, math.prod(shape), dtype.code) for dtype in ELEMENT_TYPES}


def test_equal_weights_are_stored_once_and_small_ones_stay(file):
    small = apply(program(floats(0, "a"), floats(0, "b"), floats(1, "tiny", count=4)), out(file))
    assert len(safetensors.torch.load_file(file)) == 1
    assert small.count("dense_resource<weight_") == 2 and "tiny:" in small


def test_both_passes_in_one_run(file):
    module = Module.parse(program(floats(0), floats(1, None)))
    run_passes(module, out(file), back(file), out(file), back(file))
    assert [x[0].item() for x in execute(module, [])] == [0, 1]


def test_weights_come_back_after_lowering(file):
    bytes_ = (dtypes.UINT8, [200], bytes(range(200)), "u")
    lowered = apply(program(floats(5), bytes_), out(file), backend("linalg"))
    first, second = execute(Module.parse(apply(lowered, back(file))), [])
    assert first.tolist() == list(range(5, 69)) and second.view(torch.uint8).tolist() == list(range(200))


def test_a_second_run_keeps_what_the_first_moved(file):
    text = program(floats(0, "large"), floats(1, "tiny", count=4))
    smaller = apply(apply(text, out(file)), out(file, "min-bytes=0"))
    assert '"0x' not in smaller
    assert apply(smaller, back(file)) == str(Module.parse(text))


def test_modules_can_share_a_file(file):
    first = apply(program(floats(0)), out(file))
    apply(program(floats(1)), out(file))
    assert '"0x' in apply(first, back(file))
    apply(program(floats(1)), out(file, "append=false"))
    assert "has no tensor named `weight_" in refusal(first, back(file))
    assert '"0x' not in apply(first, back(file, "allow-missing=true"))


def test_a_file_from_another_tool_is_matched_by_name(file):
    safetensors.torch.save_file({"fc.weight": torch.full([64], 7.0), "fc.bias": torch.ones(3)}, file)
    wanting = [program((dtypes.FLOAT32, [64], b"", name)) for name in ("fc.weight", "fc.bias")]
    assert execute(Module.parse(apply(wanting[0], back(file))), [])[0].tolist() == [7] * 64
    assert "is F32[3] in 12 bytes, but the IR needs F32[64]" in refusal(wanting[1], back(file))


def test_elided_weights_are_left_alone(file):
    text = program((dtypes.FLOAT32, [64], b"", "__elided__"))
    assert "dense_resource<__elided__>" in apply(text, out(file), back(file))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[:20], "cut short"),
        (lambda data: b"", "not a safetensors file"),
        (lambda data: data[:-1] + b"\x01", "does not match its checksum"),
        (lambda data: data.replace(b"data_offsets", b"data_offsetz"), "its header is not"),
        (lambda data: data[:8] + b"[" + data[9:], "its header is not"),
    ],
)
def test_a_damaged_file_is_refused(file, damage, message):
    small = apply(program(floats(0)), out(file))
    file.write_bytes(damage(file.read_bytes()))
    assert message in refusal(small, back(file))


def test_bad_paths_are_refused(file):
    text = program(floats(0))
    assert "No such file" in refusal(text, back(file))
    assert "No such file" in refusal(text, out(file / "inside"))
    assert "not a regular file" in refusal(text, back(file.parent))
    assert "`file=`" in refusal(text, "torch-externalize-weights")


def test_a_file_of_another_kind_is_not_overwritten(file):
    file.write_text("module {}\n")
    assert "not a safetensors file" in refusal(program(floats(0)), out(file))
    assert file.read_text() == "module {}\n"


def test_a_failed_write_leaves_the_old_file(file):
    small = apply(program(floats(0, "large"), floats(1, "tiny", count=4)), out(file))
    file.write_bytes(cut := file.read_bytes()[:-1])
    assert "cut short" in refusal(small, out(file, "min-bytes=0"))
    assert file.read_bytes() == cut and list(file.parent.iterdir()) == [file]
