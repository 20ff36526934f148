"""Compiles functions of linalg, TOSA and StableHLO ops with the library's `ExecutionEngine`, and calls them."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch

from torchopt._compat.library import execution_engine, register_stablehlo_passes
from torchopt._core.facts.types import tensor_type
from torchopt._core.ir.bindings import PassManager, ir
from torchopt._core.ir.literals import is_resource, read_bytes
from torchopt._core.ir.locations import frames_of
from torchopt._core.ir.names import name_in
from torchopt._runtime.interpreter.errors import CannotRun, ProgramFailed
from torchopt._runtime.interpreter.isolation import abandon, mark_running
from torchopt._runtime.interpreter.tensors import element_dtype, from_bytes, torch_dtype

_FROM_TOSA = (
    "func.func(tosa-to-arith,tosa-to-scf,tosa-optional-decompositions,tosa-to-linalg-named,tosa-to-linalg,"
    "tosa-to-tensor,tosa-to-arith)"
)
_FROM_STABLEHLO = (
    "func.func(stablehlo-aggressive-simplification),stablehlo-legalize-to-linalg,stablehlo-convert-to-signless"
)
_FROM_SHAPE = (
    "canonicalize,func.func(remove-shape-constraints,canonicalize,shape-to-shape-lowering),convert-shape-to-std"
)
_TO_LOOPS = (
    "canonicalize",
    "func.func(convert-elementwise-to-linalg,linalg-generalize-named-ops)",
    "func.func(refback-generalize-tensor-pad,refback-generalize-tensor-concat,tm-tensor-bufferize)",
    "one-shot-bufferize{copy-before-write bufferize-function-boundaries allow-return-allocs-from-loops"
    " function-boundary-type-conversion=identity-layout-map}",
    "refback-mlprogram-bufferize",
    "convert-bufferization-to-memref",
    "func.func(tm-tensor-to-loops,refback-munge-memref-copy,convert-linalg-to-loops)",
    "expand-strided-metadata,lower-affine,convert-scf-to-cf,convert-complex-to-standard",
)
_TO_LLVM = (
    "func.func(math-extend-to-supported-types,arith-expand,convert-math-to-llvm)",
    "convert-math-to-funcs,convert-scf-to-cf,convert-math-to-libm,convert-to-llvm,reconcile-unrealized-casts",
)
# LLVM calls these to round to bf16, and few C libraries have them. The result is the low half of a float register.
_BFLOAT16_ROUNDING = """
func.func @__truncsfbf2(%x: f32) -> f32 {
  %one = arith.constant 1 : i32
  %half = arith.constant 16 : i32
  %below_tie = arith.constant 0x7FFF : i32
  %nan = arith.constant 0x7FC0 : i32
  %bits = arith.bitcast %x : f32 to i32
  %kept = arith.shrui %bits, %half : i32
  %odd = arith.andi %kept, %one : i32
  %bias = arith.addi %below_tie, %odd : i32
  %sum = arith.addi %bits, %bias : i32
  %rounded = arith.shrui %sum, %half : i32
  %is_nan = arith.cmpf uno, %x, %x : f32
  %chosen = arith.select %is_nan, %nan, %rounded : i32
  %result = arith.bitcast %chosen : i32 to f32
  return %result : f32
}
func.func @__truncdfbf2(%x: f64) -> f32 {
  %narrow = arith.truncf %x : f64 to f32
  %result = call @__truncsfbf2(%narrow) : (f32) -> f32
  return %result : f32
}
"""
_CONSTANTS = {"arith.constant": "value", "stablehlo.constant": "value", "tosa.const": "values"}
# With a tensor of this many elements, optimizing the code takes less time than it saves.
_WORTH_OPTIMIZING = 1 << 18


class Engine:
    """Takes over `module`, which holds no Torch op. Use it inside `isolated`: a failed assertion ends the process."""

    def __init__(self, module: Any) -> None:
        self._signatures: dict[str, tuple[list[Any], list[Any]]] = {}
        self._assertions: list[ProgramFailed] = []
        self._dialects: set[str] = set()
        self._largest = 0
        self._obstacle: CannotRun | None = None  # raised inside a walk, it would lose its type
        self.random_op: CannotRun | None = None
        with module.context, ir.Location.unknown():
            for function in module.body:
                if function.operation.name == "func.func":
                    self._prepare_function(function.operation)
            module.operation.walk(self._prepare_op)
            if self._obstacle is not None:
                raise self._obstacle
            helpers = ir.Module.parse(_BFLOAT16_ROUNDING)
            for helper in list(helpers.body):
                module.body.append(helper)
            _lower(module, self._dialects)
            try:
                self._engine = execution_engine(module, opt_level=2 if self._largest >= _WORTH_OPTIMIZING else 0)
            except RuntimeError as error:
                raise CannotRun(f"the library cannot compile this IR to machine code: {error}") from None
        # A failed `cf.assert` hands its message to `puts`, and then aborts.
        self._puts = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(self._fail)
        self._engine.raw_register_runtime("puts", ctypes.cast(self._puts, ctypes.c_void_p))
        self._functions = {name: self._look_up(name) for name in self._signatures}
        mark_running()

    def call(self, name: str, arguments: Sequence[Any]) -> list[Any]:
        """Tensors stand for tensors, and Python numbers for scalars."""
        if name not in self._signatures:
            raise CannotRun(f"`@{name}` has no body")
        inputs, outputs = self._signatures[name]
        # Copies, because compiled code may write to its arguments.
        buffers = [_buffer(value, type_) for value, type_ in zip(arguments, inputs)]
        slots: list[Any] = [
            ctypes.pointer(_describe(buffer)) if isinstance(type_, ir.ShapedType) else buffer
            for buffer, type_ in zip(buffers, inputs)
        ]
        results = _structure(tuple(map(_c_type, outputs)))()
        if len(outputs) == 1 and not isinstance(outputs[0], ir.ShapedType | ir.ComplexType):
            slots.append(results)
        elif outputs:
            slots.insert(0, ctypes.pointer(results))
        addresses = [slot.data_ptr() if isinstance(slot, torch.Tensor) else ctypes.addressof(slot) for slot in slots]
        self._functions[name]((ctypes.c_void_p * len(addresses))(*addresses))
        return [_read(getattr(results, f"field{index}"), type_) for index, type_ in enumerate(outputs)]

    def _prepare_function(self, function: Any) -> None:
        name = name_in(function.attributes["sym_name"])
        if len(function.regions[0].blocks):
            signature = function.attributes["function_type"].value
            if not name.isprintable():
                raise CannotRun(f"the library cannot call a function whose name is {name!r}")
            self._signatures[name] = list(signature.inputs), list(signature.results)
            function.attributes["llvm.emit_c_interface"] = ir.UnitAttr.get()
            function.attributes["sym_visibility"] = ir.StringAttr.get("public")

    def _prepare_op(self, op: Any) -> Any:
        name = op.name
        self._dialects.add(name.partition(".")[0])
        if name == "cf.assert":
            message = f"an assertion failed: {name_in(op.attributes['msg'])}"
            op.attributes["msg"] = ir.StringAttr.get(str(len(self._assertions)))
            self._assertions.append(ProgramFailed(message, frames_of(op.location), name))
        elif name in ("stablehlo.rng", "ml_program.global_store"):
            self.random_op = CannotRun(f"`{name}` draws random numbers", frames_of(op.location), name)
        elif name in ("stablehlo.custom_call", "tosa.custom"):
            self._obstacle = CannotRun(f"only the consumer has the kernel of `{name}`", frames_of(op.location), name)
        elif name in _CONSTANTS and _is_elided(op.attributes[_CONSTANTS[name]]):
            message = f"the data of a `{op.result.type}` constant is elided"
            self._obstacle = CannotRun(message, frames_of(op.location), name)
        elif len(op.results) and isinstance(type_ := op.results[0].type, ir.RankedTensorType):
            self._largest = max(self._largest, math.prod(size for size in type_.shape if size >= 0))
        return ir.WalkResult.ADVANCE

    def _look_up(self, name: str) -> Any:
        try:
            address = self._engine.raw_lookup("_mlir_ciface_" + name)
        except RuntimeError:
            address = 0
        if not address:
            raise CannotRun("the compiled code calls a function that nothing defines")
        return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)

    def _fail(self, message: bytes) -> None:
        if message.isdigit():
            abandon(self._assertions[int(message)])
        abandon(ProgramFailed(f"an assertion failed: {message.decode(errors='replace')}"))


def _lower(module: Any, dialects: set[str]) -> None:
    module.context.emit_error_diagnostics = False
    steps = [_FROM_TOSA] if "tosa" in dialects else []
    if "chlo" in dialects:
        register_stablehlo_passes()
        steps.append("func.func(chlo-legalize-to-stablehlo)")
    if dialects & {"chlo", "stablehlo"}:
        steps.append(_FROM_STABLEHLO)
    if dialects & {"chlo", "stablehlo", "shape"}:
        steps.append(_FROM_SHAPE)
    manager = PassManager.parse(f"builtin.module({','.join([*steps, *_TO_LOOPS, *_TO_LLVM])})")
    try:
        manager.run(module.operation)
    except ir.MLIRError as error:
        first = next(iter(error.error_diagnostics), None)
        reason = str(error) if first is None else first.message
        frames = () if first is None else frames_of(first.location)
        raise CannotRun(f"the library cannot compile this IR to machine code: {reason[:400]}", frames) from None


def _is_elided(attribute: Any) -> bool:
    if not is_resource(attribute):
        return False
    type_ = attribute.type
    return read_bytes(attribute, tensor_type(type_.shape, element_dtype(type_.element_type))) is None


def _dtype(type_: Any) -> torch.dtype:
    if isinstance(type_, ir.ShapedType) and not type_.has_rank:
        raise CannotRun(f"compiled code cannot take or return the unranked `{type_}`")
    return torch_dtype(element_dtype(type_.element_type if isinstance(type_, ir.ShapedType) else type_))


def _buffer(value: Any, type_: Any) -> torch.Tensor:
    if not isinstance(value, torch.Tensor):
        return torch.tensor(value, dtype=_dtype(type_))
    if value.element_size() != _dtype(type_).itemsize or not _fits(value.shape, type_.shape):
        raise ProgramFailed(f"a {value.dtype} tensor of shape {list(value.shape)} is used as `{type_}`")
    return torch.empty(value.shape, dtype=value.dtype).copy_(value)


def _fits(shape: Sequence[int], declared: Sequence[int]) -> bool:
    return len(shape) == len(declared) and all(size < 0 or size == actual for actual, size in zip(shape, declared))


@cache
def _structure(fields: tuple[Any, ...]) -> Any:
    named = [(f"field{index}", field) for index, field in enumerate(fields)]
    return type("Structure", (ctypes.Structure,), {"_fields_": named})


def _c_type(type_: Any) -> Any:
    """A memref is an array of words: two pointers, the offset, the sizes and the strides."""
    dtype = _dtype(type_)
    if isinstance(type_, ir.ShapedType):
        return ctypes.c_int64 * (3 + 2 * type_.rank)
    parts = 2 if dtype.is_complex else 1
    words: dict[int, Any] = {1: ctypes.c_int8, 2: ctypes.c_int16, 4: ctypes.c_int32, 8: ctypes.c_int64}
    return words[dtype.itemsize // parts] * parts


def _describe(buffer: torch.Tensor) -> Any:
    words = [buffer.data_ptr(), buffer.data_ptr(), 0, *buffer.shape, *buffer.stride()]
    return (ctypes.c_int64 * len(words))(*words)


def _read(field: Any, type_: Any) -> Any:
    dtype = _dtype(type_)
    if not isinstance(type_, ir.ShapedType):
        return from_bytes(bytes(field), dtype, ()).item()
    _, address, offset, *rest = field
    shape, strides = rest[: type_.rank], rest[type_.rank :]
    if min(shape, default=0) < 0:
        raise ProgramFailed(f"the compiled program returned a tensor of shape {shape}")
    if 0 in shape:
        return torch.empty(shape, dtype=dtype)
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    data = ctypes.string_at(address + offset * dtype.itemsize, span * dtype.itemsize)
    return from_bytes(data, dtype, (span,)).as_strided(shape, strides).contiguous()
