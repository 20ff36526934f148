"""In-place and `out=` ops: each becomes its functional twin and a write."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from torchopt._core.analysis.messages import spelling
from torchopt._core.diagnostics import codes
from torchopt._core.facts import dtypes, types
from torchopt._core.facts.schemas import REQUIRED, Schema, find_schema, overloads
from torchopt._core.facts.types import TensorType
from torchopt._core.ir.graph import Op, Value
from torchopt._core.rewrite.handles import Tensor
from torchopt._frontend.aliases.views import view
from torchopt._frontend.evaluator import Evaluator, handles
from torchopt._frontend.folding.queries import all_sizes, conflict, tensor_type_of
from torchopt._frontend.folding.scalars import compute
from torchopt._frontend.memory import layouts
from torchopt._frontend.memory.aliasing import current, decide_views, operand_of, read, write
from torchopt._frontend.result_types import checked
from torchopt._frontend.tensors import emit_call, evaluate_functional, with_defaults
from torchopt._frontend.values import Abstract, ListCell, Lost, Ref, Refusal, Step

_OTHER_TWINS = {
    "aten.normal_": "aten.normal_functional",
    "aten.bernoulli_.float": "aten.bernoulli.p",
    "aten.fused_moving_avg_obs_fake_quant": "aten._fused_moving_avg_obs_fq_helper_functional",
}
_FILLS = ("torch.aten.fill.Scalar", "torch.aten.fill.Tensor", "torch.aten.zero")


class _Twin(NamedTuple):
    schema: Schema
    written: tuple[int, ...]  # the positions of the operands that the original writes
    is_out: bool


@cache
def _twin_of(name: str) -> _Twin | None:
    schema = find_schema(name)
    assert schema is not None
    written = tuple(at for at, parameter in enumerate(schema.parameters) if parameter.alias == "w")
    outs = [at for at in written if schema.parameters[at].keyword_only]
    inputs = [parameter for at, parameter in enumerate(schema.parameters) if at not in outs]
    namespace, base = schema.name.split(".")[:2]
    if base == "set_":
        return None  # it changes which memory the tensor shows, not what is in it
    if schema.name in _OTHER_TWINS:
        candidates = list(filter(None, [find_schema(_OTHER_TWINS[schema.name])]))
    elif base.startswith("__i") and base.endswith("__"):
        candidates = list(overloads(f"{namespace}.__{base[3:]}"))
    else:
        plain = base if outs else base.removesuffix("_").removeprefix("_no_grad_")
        candidates = [*overloads(f"{namespace}.{plain}_functional"), *overloads(f"{namespace}.{plain}")]
    for candidate in candidates:
        own, extra = candidate.parameters[: len(inputs)], candidate.parameters[len(inputs) :]
        fits = [p.type for p in own] == [p.type for p in inputs] and all(p.default is not REQUIRED for p in extra)
        if fits and not any(p.alias for p in candidate.parameters) and len(candidate.results) >= len(written):
            return _Twin(candidate, written, bool(outs))
    return None


def evaluate_mutation(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    args, twin = with_defaults(ev, op.name, args), _twin_of(op.name)
    if twin is None or (twin.is_out and any(type(args[at]) in (list, ListCell) for at in twin.written)):
        message = f"`{spelling(op)}` writes its operands, and has no functional form that we know"
        raise Refusal(codes.UNSUPPORTED_CONSTRUCT, message, "use an op that returns new tensors")
    if type(args[twin.written[0]]) in (list, ListCell):
        return _write_each(ev, op, twin, args)
    name, targets = "torch." + twin.schema.name, [_target(ev, op, at, args[at]) for at in twin.written]
    inputs = [arg for at, arg in enumerate(args) if not (twin.is_out and at in twin.written)]
    for parameter in twin.schema.parameters[len(inputs) :]:
        inputs.append(targets[0].type.dtype.code if parameter.name == "dtype" and twin.is_out else parameter.default)
    if twin.is_out and "dtype" in (names := [p.name for p in twin.schema.parameters]):
        at = names.index("dtype")
        inputs[at] = targets[0].type.dtype.code if inputs[at] is None else inputs[at]
    try:
        values = emit_call(ev, name, inputs)
    except (Lost, Refusal) as problem:
        lost = problem if isinstance(problem, Lost) else ev.lose(problem)
        for target in targets:
            write(ev, target, lost)
        raise lost from None
    returned = values[: len(values) - len(targets)]
    for target, value in zip(targets, values[len(returned) :]):
        _store(ev, target, value, twin.is_out, same_everywhere=name in _FILLS)
    results = [Ref(value, ev.heap.time) for value in returned] + targets
    for result, declared in zip(results, op.results):
        checked(ev, current(result).type, declared.type)
    if type(args[twin.written[0]]) is Value:
        return read(ev, results[0]) if len(op.results) == 1 else [read(ev, result) for result in results]
    return results[0] if len(op.results) == 1 else results[: len(op.results)]


def _write_each(ev: Evaluator, op: Op, twin: _Twin, args: list[Abstract]) -> Abstract:
    """The `_foreach` ops write every tensor of a list."""
    functional = Op("torch." + twin.schema.name, [], [types.parse_type("!torch.list<vtensor>")], op.loc)
    values = evaluate_functional(ev, functional, args).content
    for target, value in zip(args[0].content if type(args[0]) is ListCell else args[0], values):
        _store(ev, _target(ev, op, 0, target), value, may_resize=False)
    return ()


def _target(ev: Evaluator, op: Op, at: int, arg: Abstract) -> Ref:
    if type(arg) is Ref:
        return current(arg)
    tensor_type_of(ev, arg)
    written = op.operands[at]
    producer = written.producer if type(written) is Value else None
    schema = producer and find_schema(producer.name)
    if not schema or len(written.users) > 1 or any(parameter.alias for parameter in schema.parameters):
        message = f"`{spelling(op)}` writes a value tensor, which other ops may expect to see changed"
        raise Refusal(codes.UNDECIDED_ALIAS, message, "functionalize the program before it is imported")
    return Ref(arg, ev.heap.time)


def _store(ev: Evaluator, target: Ref, value: Value, may_resize: bool, same_everywhere: bool = False) -> None:
    wanted, found = target.type, value.tensor_type
    if found.dtype is not wanted.dtype:
        if found.dtype.category > wanted.dtype.category:
            raise conflict(ev, f"a result of dtype {found.dtype} cannot be stored in a tensor of {wanted.dtype}")
        value = Tensor(ev.builder(), value).to(wanted.dtype).value
    if may_resize and wanted.numel == 0 and found.shape != wanted.shape:
        return _resize(ev, target, value)
    if types.meet(value.tensor_type, wanted) is None:
        if not may_resize:
            raise conflict(ev, f"a result of {found.describe()} cannot be stored in {wanted.describe()}")
        if not ev.op.name.startswith("torch.aten.arange") or wanted.numel != found.numel or wanted.numel is None:
            return _resize(ev, target, value)
        value = ev.emit("torch.aten.view", [value, list(wanted.shape)], wanted)
    write(ev, target, ev.cast(value, wanted), same_everywhere)


def _resize(ev: Evaluator, target: Ref, value: Value) -> None:
    """An `out=` tensor of another shape gets new memory, or keeps part of the old: its views become unknown."""
    message = f"`{spelling(ev.op)}` resizes a tensor that has views, and one of them is read later"
    refusal = Refusal(codes.UNDECIDED_ALIAS, message, "give the tensor its final shape first", deferred=True)
    if target.parent is not None or target.born == 0:
        raise Refusal(codes.UNDECIDED_ALIAS, f"`{spelling(ev.op)}` resizes a view or an attribute", refusal.help)
    write(ev, target, ev.lose(refusal))
    _turn_into(ev, target, Ref(value, ev.heap.time))


def _turn_into(ev: Evaluator, ref: Ref, new: Ref) -> Ref:
    if ref.born < ev.heap.region.start or ref in ev.attributes.keys:
        message = (
            f"`{spelling(ev.op)}` changes the shape of an attribute, or of a tensor from outside its loop or branch"
        )
        raise Refusal(codes.UNSUPPORTED_CONSTRUCT, message, "use the op without the trailing underscore")
    ref.forward = new
    return ref


@handles("aten.squeeze_.*", "aten.unsqueeze_", "aten.t_", "aten.transpose_", "aten.swapaxes_", "aten.swapdims_")
def _reshape_in_place(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    swaps = op.name.endswith(("transpose_", "swapaxes_", "swapdims_"))
    name = "torch.aten.transpose.int" if swaps else op.name.replace("_", "")
    target, operands = _target(ev, op, 0, args[0]), operand_of(ev, args[1:])
    if layouts.permutation_of(Step(name, operands), target.type.rank) == list(range(target.type.rank)):
        return target
    return _turn_into(ev, target, view(ev, name, target, operands))


@handles("aten.resize_", "aten.resize_as_")
def _resize_in_place(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    target = _target(ev, op, 0, args[0])
    decide_views(ev, target)
    sizes = all_sizes(ev, args[1]) if op.name.endswith("as_") else operand_of(ev, args[1])
    count = types.product(size if type(size) is int else None for size in sizes)
    if not layouts.layout_of(target).contiguous or count is None or count > (target.type.numel or 0):
        if target.type.numel != 0:
            message = f"`{spelling(op)}` may grow {target.type.describe()}, which leaves elements undefined"
            raise Refusal(codes.UNSUPPORTED_CONSTRUCT, message, "use `reshape`, or make a new tensor")
        return _turn_into(ev, target, Ref(ev.builder().zeros(sizes, dtype=target.type.dtype).value, ev.heap.time))
    flat = view(ev, "torch.aten.view", target, [[-1]])
    kept = view(ev, "torch.aten.slice.Tensor", flat, [0, 0, count, 1])
    return _turn_into(ev, target, view(ev, "torch.aten.view", kept, [sizes]))


@handles("aten.fill_diagonal_")
def _fill_diagonal(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    target, filling, wraps = with_defaults(ev, op.name, args)
    diagonal = target = _target(ev, op, 0, target)
    if wraps is not False and target.type.rank == 2:
        raise Refusal(codes.UNSUPPORTED_CONSTRUCT, f"`{spelling(op)}` with `wrap` is not supported", "index instead")
    for _ in range(max(target.type.rank - 1, 1)):
        diagonal = view(ev, "torch.aten.diagonal", diagonal, [0, -2, -1])
    write(ev, diagonal, emit_call(ev, "torch.aten.fill.Scalar", [diagonal, filling])[0])
    return target


@handles("aten.detach_", "aten.requires_grad_")
def _unchanged(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return args[0]


@handles("aten.dropout_", "aten.feature_dropout_", "aten.alpha_dropout_", "aten.feature_alpha_dropout_")
def _dropout_in_place(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    return args[0] if args[2] is False or args[1] == 0 else evaluate_mutation(ev, op, args)


@handles("aten.embedding_renorm_", "aten._no_grad_embedding_renorm_")
def _renormalize_rows(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    target = _target(ev, op, 0, args[0])
    aten, (table, indices, limit, order) = ev.builder(), operand_of(ev, args)
    table, rows = Tensor(aten, table), Tensor(aten, indices).flatten().to(dtypes.INT64)
    rows = rows % table.size(0)
    write(
        ev,
        target,
        ev.cast(table.index_copy(0, rows, table.index_select(0, rows).renorm(order, 0, limit)).value, target.type),
    )
    return target


@handles("aten.batch_norm", "aten.native_batch_norm", "aten.instance_norm")
def _normalize(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    """In training these update the running statistics, although their schemas do not say so."""
    source, _, _, mean, variance, training, momentum = args[:7]
    if training is False or (type(mean) is not Ref and type(variance) is not Ref):
        return evaluate_functional(ev, op, args)
    if training is not True:
        message = f"whether `{spelling(op)}` updates its running statistics is known only at run time"
        raise Refusal(codes.UNSUPPORTED_CONSTRUCT, message, "call `eval()` or `train()` before the import")
    result = evaluate_functional(ev, op, [*args[:3], None, None, *args[5:]])
    aten, per_instance = ev.builder(), op.name == "torch.aten.instance_norm"
    x = Tensor(aten, operand_of(ev, source))
    dims = [*([] if per_instance else [0]), *range(2, x.rank)]
    for running in (mean, variance):
        if type(running) is Ref:
            old = Tensor(aten, read(ev, running))
            x = x.to(old.dtype)
            observed = x.mean(dims) if running is mean else aten.op("aten.var.correction", x, dims, correction=1)
            observed = observed.mean([0]) if per_instance else observed
            updated = old * aten.wrap(compute(ev, "sub", 1.0, momentum)) + observed * aten.wrap(momentum)
            _store(ev, current(running), updated.value, may_resize=False)
    return result


@handles("aten.copy_")
def _copy(ev: Evaluator, op: Op, args: list[Abstract]) -> Abstract:
    """The usual copy, between equal types, needs no op at all."""
    target = args[0]
    if type(target) is Ref and type(args[1]) in (Ref, Value) and isinstance(source := _type(args[1]), TensorType):
        target = current(target)
        if source is target.type and (source.is_static or all_sizes(ev, args[1]) == all_sizes(ev, target)):
            write(ev, target, operand_of(ev, args[1]))
            return target
    return evaluate_mutation(ev, op, args)


def _type(tensor: Ref | Value) -> types.Type:
    return current(tensor).type if isinstance(tensor, Ref) else tensor.type
