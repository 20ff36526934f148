"""The inputs that `benchmark.py` makes for itself."""

from __future__ import annotations

import random
from collections.abc import Callable
from pathlib import Path

TENSOR, INT = "!torch.tensor", "!torch.int"
ARGUMENT = f"%x0: {TENSOR} {{torch.type_bound = !torch.vtensor<[4,8],f32>}}"
TINY = """func.func @main(%x: !torch.vtensor<[2],f32>) -> !torch.vtensor<[2],f32> {
  %y = torch.aten.relu %x : !torch.vtensor<[2],f32> -> !torch.vtensor<[2],f32>
  return %y : !torch.vtensor<[2],f32>
}
"""


def _forward(lines: list[str], result: str) -> str:
    constants = ["%c0 = torch.constant.int 0", "%c1 = torch.constant.int 1"]
    body = "\n  ".join([*constants, *lines, f"return {result} : {TENSOR}"])
    return f"func.func @forward({ARGUMENT}) -> {TENSOR} {{\n  {body}\n}}\n"


def blocks(count: int, writes: bool = False) -> str:
    lines = []
    for i in range(count):
        lines += [
            f"%w{i} = torch.tensor.literal(dense<{i % 7}.5> : tensor<8x8xf32>) : {TENSOR}",
            f"%p{i} = torch.aten.mm %x{i}, %w{i} : {TENSOR}, {TENSOR} -> {TENSOR}",
            f"%s{i} = torch.aten.size %p{i} : {TENSOR} -> !torch.list<int>",
            f"%r{i} = torch.aten.reshape %p{i}, %s{i} : {TENSOR}, !torch.list<int> -> {TENSOR}",
            f"%x{i + 1} = torch.aten.sub.Tensor %r{i}, %x{i}, %c1 : {TENSOR}, {TENSOR}, {INT} -> {TENSOR}",
        ]
        if writes:
            lines += [
                f"%v{i} = torch.aten.select.int %x{i + 1}, %c1, %c0 : {TENSOR}, {INT}, {INT} -> {TENSOR}",
                f"%u{i} = torch.aten.sigmoid_ %v{i} : {TENSOR} -> {TENSOR}",
            ]
    return _forward(lines, f"%x{count}")


def submodules(count: int) -> str:
    layer, net = '!torch.nn.Module<"Layer">', '!torch.nn.Module<"Net">'
    lines = [
        f"func.func private @Layer.forward(%self: {layer}, %x: {TENSOR}) -> {TENSOR} {{",
        f'  %w = torch.prim.GetAttr %self["w"] : {layer} -> {TENSOR}',
        f"  %y = torch.aten.mul.Tensor %x, %w : {TENSOR}, {TENSOR} -> {TENSOR}",
        f"  return %y : {TENSOR}\n}}",
        f'torch.class_type @Layer {{\n  torch.attr private "w" : {TENSOR}',
        '  torch.method private "forward", @Layer.forward\n}',
        f"func.func private @Net.forward(%self: {net}, {ARGUMENT}) -> {TENSOR} {{",
    ]
    for i in range(count):
        lines.append(f'  %l{i} = torch.prim.GetAttr %self["{i}"] : {net} -> {layer}')
        lines.append(f'  %x{i + 1} = torch.prim.CallMethod %l{i}["forward"] (%x{i}) : {layer}, ({TENSOR}) -> {TENSOR}')
    lines += [f"  return %x{count} : {TENSOR}\n}}", "torch.class_type @Net {"]
    lines += [f'  torch.attr private "{i}" : {layer}' for i in range(count)]
    lines.append('  torch.method "forward", @Net.forward\n}')
    for i in range(count):
        lines.append(f"%w{i} = torch.tensor.literal(dense<{i}.0> : tensor<8xf32>) : {TENSOR}")
        lines.append(f'%m{i} = torch.nn_module {{\n  torch.slot "w", %w{i} : {TENSOR}\n}} : {layer}')
    slots = [f'  torch.slot "{i}", %m{i} : {layer}' for i in range(count)]
    return "\n".join([*lines, "%net = torch.nn_module {", *slots, f"}} : {net}\n"])


def call_depth(count: int) -> str:
    functions = [f"func.func private @f0(%x: {TENSOR}) -> {TENSOR} {{\n  return %x : {TENSOR}\n}}\n"]
    for i in range(count):
        functions.append(
            f"func.func private @f{i + 1}(%x: {TENSOR}) -> {TENSOR} {{\n"
            f"  %y = torch.aten.sin %x : {TENSOR} -> {TENSOR}\n"
            f"  %z = call @f{i}(%y) : ({TENSOR}) -> {TENSOR}\n  return %z : {TENSOR}\n}}\n"
        )
    return "".join(functions) + _forward([f"%y = call @f{count}(%x0) : ({TENSOR}) -> {TENSOR}"], "%y")


def list_length(count: int) -> str:
    kind = "!torch.list<tensor>"
    lines = [f"%list = torch.prim.ListConstruct : () -> {kind}"]
    for i in range(count):
        lines.append(f"%x{i + 1} = torch.aten.sin %x{i} : {TENSOR} -> {TENSOR}")
        lines.append(f"%a{i} = torch.aten.append.t %list, %x{i + 1} : {kind}, {TENSOR} -> {kind}")
    return _forward([*lines, f"%all = torch.aten.cat %list, %c0 : {kind}, {INT} -> {TENSOR}"], "%all")


def errors(count: int) -> str:
    lines = [f'%x{i + 1} = torch.operator "acme.op{i}"(%x{i}) : ({TENSOR}) -> {TENSOR}' for i in range(count)]
    return _forward(lines, f"%x{count}")


GROWTH: dict[str, Callable[[int], str]] = {
    "blocks": blocks,
    "blocks with writes": lambda count: blocks(count, writes=True),
    "blocks with a dynamic size": lambda count: blocks(count).replace("[4,8]", "[?,8]"),
    "submodules": submodules,
    "call depth": call_depth,
    "list length": list_length,
    "errors": errors,
}


def write_heavy_model(path: Path, layers: int = 50) -> None:
    """An exported chain of matrix products with 4 MB of `dense_resource` weights each."""
    row, matrix = "!torch.vtensor<[1,1000],f32>", "!torch.vtensor<[1000,1000],f32>"
    numbers = random.Random(0)
    with path.open("w") as file:
        file.write(f"func.func @forward(%x0: {row}) -> {row} {{\n")
        for i in range(layers):
            file.write(f"  %w{i} = torch.vtensor.literal(dense_resource<w{i}> : tensor<1000x1000xf32>) : {matrix}\n")
            file.write(f"  %x{i + 1} = torch.aten.mm %x{i}, %w{i} : {row}, {matrix} -> {row}\n")
        file.write(f"  return %x{layers} : {row}\n}}\n{{-# dialect_resources: {{ builtin: {{\n")
        for i in range(layers):
            file.write(f'w{i}: "0x04000000{numbers.randbytes(4_000_000).hex()}"{"," if i < layers - 1 else ""}\n')
        file.write("} } #-}\n")
