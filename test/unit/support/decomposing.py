"""Takes an op apart, by our decompositions alone, until only primitives are left."""

from harness import as_operands, parse, type_of_tensor
from torch.utils._pytree import tree_leaves

from torchopt._backends import complex_ops
from torchopt._core.analysis.inference import infer_types
from torchopt._core.facts.errors import Undecidable
from torchopt._core.facts.records import Trait, has_trait
from torchopt._core.facts.types import TensorType, meet
from torchopt._core.ir.graph import Block, Op
from torchopt._core.rewrite.builder import Builder
from torchopt._core.rewrite.decompositions import Declined, find_decomposition
from torchopt._core.rewrite.handles import unwrap
from torchopt._core.rewrite.rewriter import Decline, apply_patterns, pattern


def to_primitives(module):
    """Applies every decomposition, and splits complex arithmetic. Raises `Declined` if that leaves another op."""
    reasons = {}

    @pattern()
    def lower(op, rewriter):
        if complex_ops.splits(op):
            declined = complex_ops.split(op, rewriter)
        elif found := find_decomposition(op.name):
            declined = rewriter.decompose(op, found)
        else:
            return Decline("")
        if declined:
            reasons[op] = declined.reason
        return declined

    apply_patterns(module, [lower], budget=10_000)
    for op in module.walk():
        is_other = op.name.startswith(("torch.aten.", "torch.prims.")) and _is_composite(op)
        if op in reasons and (is_other or complex_ops.splits(op)):
            raise Declined(f"{op.name}: {reasons[op]}")
        assert not is_other, f"{op.name} is left"
    return module


def decomposed(name, *args, hide_sizes=False, **kwargs):
    """(module, inputs) for a function that is the op's decomposition, taken as far as it goes."""
    return partly_decomposed(name, args, kwargs, hide_sizes)[:2]


def partly_decomposed(name, args, kwargs, hide_sizes):
    """Also gives the results that the decomposition refuses and the function leaves out: the reason, by position."""
    body, inputs, module = Block(), [], parse("")

    def argument(tensor):
        inputs.append(tensor)
        return body.add_argument(type_of_tensor(tensor, hide_sizes))

    operands = as_operands(name, args, kwargs, argument)
    builder = Builder(module._context, body, None)
    results = [unwrap(x) for x in tree_leaves(find_decomposition(name).build(builder, operands))]
    for result, inferred in zip(results, _inferred(name, operands)):
        if result is not None and isinstance(inferred, TensorType):
            assert meet(result.type, inferred), f"the op's rule gives {inferred}, not {result.type}"
    results = [result for result in results if result is not None]
    withheld = {at: why for at, x in enumerate(results) for value, why in builder._refused.items() if value is x}
    builder.create("func.return", [result for at, result in enumerate(results) if at not in withheld])
    module.root.regions[0].insert(Op("func.func", [], (), None, {"sym_name": "forward"}, [body]))
    return to_primitives(module), inputs, withheld


def _is_composite(op):
    return any(isinstance(x.type, TensorType) for x in op.results) and not has_trait(op.name, Trait.PRIMITIVE)


def _inferred(name, operands):
    try:
        return infer_types(name, operands) or ()
    except Undecidable:
        return ()
