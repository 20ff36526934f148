"""Draws one-node ONNX models from a seed, and asks onnxruntime what they give."""

import random
from collections import defaultdict
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper, parser
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

BYTES = (np.uint8, np.int8)
MICROSOFT = "com.microsoft"
F16, BF16, F32, F64 = map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float32, np.float64))
FLOATS = (F32, F32, F16, F16, F64, BF16)
PLAIN = (*FLOATS, *map(np.dtype, "int8 uint8 int16 uint16 int32 int32 uint32 int64 int64 uint64 bool".split()))
NEWEST = min(onnx.defs.onnx_opset_version(), 28)  # that onnxruntime takes too
REJECTIONS = (
    runtime.Fail,
    runtime.InvalidArgument,
    runtime.InvalidGraph,
    runtime.NotImplemented,
    runtime.RuntimeException,
)
GENERATORS = {}
SCHEMAS = defaultdict(dict)
for _schema in onnx.defs.get_all_schemas_with_history():
    if not _schema.domain and _schema.since_version <= NEWEST:
        SCHEMAS[_schema.name][_schema.since_version] = _schema
onnxruntime.set_default_logger_severity(4)


def draws(op_types, domain=""):
    """Registers a function from a `Draw` to a `Case`. It returns None for a draw that has no agreed answer."""

    def register(function):
        GENERATORS.update({(domain, name): function for name in op_types.split()})
        return function

    return register


@dataclass
class Case:
    nodes: list
    inputs: dict  # arrays by name
    outputs: list
    opset: int
    constants: set = field(default_factory=set)
    hidden: dict = field(default_factory=dict)  # the axes of each input whose sizes are dynamic
    expected: list | None = None  # for an op that onnxruntime has no kernel for
    steps: int = 0  # by how much an integer may differ
    runs_on_linalg: bool = True  # MLIR makes no machine code for 8-bit floats
    is_random: bool = False

    def model(self):
        given = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(x.dtype),
                [None if dim in self.hidden.get(name, ()) else size for dim, size in enumerate(x.shape)],
            )
            for name, x in self.arguments().items()
        ]
        stored = [numpy_helper.from_array(np.asarray(self.inputs[name]), name) for name in sorted(self.constants)]
        results = list(map(helper.make_empty_tensor_value_info, self.outputs))
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(MICROSOFT, 1)]
        graph = helper.make_graph(self.nodes, "case", given, results, stored)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def arguments(self):
        return {name: np.asarray(x) for name, x in self.inputs.items() if name not in self.constants}

    def run(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return onnxruntime.InferenceSession(self.model().SerializeToString(), options).run(None, self.arguments())

    def answer(self):
        """Where onnxruntime lacks a float type, its answer in float32 is rounded to that type."""
        if self.expected is not None:
            return self.expected
        kinds = {x.dtype for x in self.inputs.values()} & set(FLOATS)
        try:
            if BF16 not in kinds:
                return self.run()
        except runtime.NotImplemented:
            pass
        if len(kinds) != 1:
            raise runtime.NotImplemented("no kernel for these types")
        inputs = {name: x.astype(F32) if x.dtype in kinds else x for name, x in self.inputs.items()}
        results = Case(self.nodes, inputs, self.outputs, self.opset, self.constants).run()
        with np.errstate(over="ignore"):
            return [x.astype(*kinds) if x.dtype == F32 else x for x in results]

    def but(self, **changes):
        vars(self).update(changes)
        return self


def ask(op_type, *inputs, domain="", outputs=1, **attributes):
    """What onnxruntime gives for one op."""
    names = ["" if x is None else f"x{at}" for at, x in enumerate(inputs)]
    results = [f"y{at}" for at in range(outputs)]
    node = helper.make_node(op_type, names, results, domain=domain, **attributes)
    return Case([node], {name: x for name, x in zip(names, inputs) if name}, results, 21).answer()


class Draw:
    def __init__(self, domain, op_type, seed):
        self.domain, self.op_type = domain, op_type
        self.random = random.Random(f"{domain} {op_type} {seed}")
        self.numbers = np.random.default_rng(self.random.getrandbits(32))
        versions = {} if domain else SCHEMAS[op_type]
        self.opset = self.pick(*sorted({max(version, 7) for version in versions})) if versions else 21
        self.schema = versions[max(v for v in versions if v <= self.opset)] if versions else None
        self.is_dynamic = self.chance(0.35)
        self._fixed, self._static = [], []

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def maybe(self, *choices):
        return self.pick(*choices) if self.chance(0.6) else None

    def flag(self):
        return self.pick(None, 0, 1, 1)

    def count(self, low, high):
        return self.random.randint(low, high)

    def counts(self, length, low, high):
        return [self.count(low, high) for _ in range(length)]

    def has(self, attribute):
        return self.schema is None or attribute in self.schema.attributes

    def axis(self, rank):
        return self.count(-rank if self.opset >= 11 else 0, rank - 1)

    def axes(self, rank, least=1):
        chosen = self.random.sample(range(rank), self.count(min(least, rank), rank))
        return [axis - rank if self.opset >= 11 and self.chance() else axis for axis in chosen]

    def shape(self, least=0, most=4, empty=0.1):
        shape = self.counts(self.count(least, most), 1, 4)
        if shape and self.chance(empty):
            shape[self.count(0, len(shape) - 1)] = 0
        return shape

    def broadcastable(self, shape):
        return [1 if self.chance(0.3) else size for size in shape[self.count(0, len(shape)) * self.count(0, 1) :]]

    def dtype(self, position=0):
        """One that the standard allows for this input."""
        if self.schema is None:
            return self.pick(F32, F32, F16)
        names = {text[7:-1].upper() for text in self.schema.inputs[position].types}
        return self.pick(*(x for x in PLAIN if onnx.TensorProto.DataType.Name(code_of(x)) in names))

    def tensor(self, shape, dtype=F32, scale=1):
        if dtype in FLOATS:
            limit = float(ml_dtypes.finfo(dtype).max)
            return np.asarray(
                (self.numbers.standard_normal(shape, F32).astype(F64) * scale).clip(-limit, limit)
            ).astype(dtype)
        if dtype == np.bool_:
            return np.asarray(self.numbers.random(shape) < 0.5)
        limits, reach = ml_dtypes.iinfo(dtype), int(5 * scale)
        return self.between(shape, max(limits.min, -reach), min(limits.max, reach), dtype)

    def between(self, shape, low, high, dtype=np.int64):
        values = (
            self.numbers.uniform(low, high, shape).astype(F32)
            if dtype in FLOATS
            else self.numbers.integers(low, high + 1, shape)
        )
        return np.asarray(values).astype(dtype)

    def large(self, shape, dtype):
        """Often near where squares or sums leave the type."""
        scales = {F16: (1, 200, 30000), np.dtype("int32"): (1, 10**4, 4 * 10**8)}.get(dtype, (1, 30))
        return self.tensor(shape, dtype, self.pick(*scales))

    def spiced(self, x, finite=False):
        """With some zeros, ties and numbers that are not finite."""
        specials = [0, -0.0, 1, -1, 0.5, 2.5, *([] if finite else [np.nan, np.inf, -np.inf])]
        if x.dtype in FLOATS:
            x = np.where(self.numbers.random(x.shape) < 0.3, self.numbers.choice(specials, x.shape), x).astype(x.dtype)
        return x

    def static(self, x):
        self._static.append(x)
        return x

    def fixed(self, x):
        self._fixed.append(x)
        return x

    def setting(self, values, dtype=np.int64):
        """A short input, such as a shape. More often than not it is a constant."""
        if values is None:
            return None
        x = self.static(np.asarray(values).astype(dtype))
        return self.fixed(x) if self.chance(0.6) else x

    def node(self, *inputs, outputs=1, **attributes):
        """Leaves out the inputs, outputs and attributes that the op lacks in this opset."""
        inputs = list(inputs[: self.schema.max_input] if self.schema else inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        names = ["" if x is None else f"x{at}" for at, x in enumerate(inputs)]
        wanted = [True] * outputs if isinstance(outputs, int) else outputs
        results = [f"y{at}" if flag else "" for at, flag in enumerate(wanted)]
        results = results[: self.schema.max_output] if self.schema else results
        given = {name: value for name, value in attributes.items() if value not in (None, []) and self.has(name)}
        node = helper.make_node(self.op_type, names, results, domain=self.domain, **given)
        return self._case([node], {name: x for name, x in zip(names, inputs) if name}, [x for x in results if x])

    def graph(self, body, outputs="y", **inputs):
        return self._case(list(parser.parse_graph(f"g () => () {{ {body} }}").node), inputs, outputs.split())

    def _case(self, nodes, inputs, outputs):
        case = Case(nodes, inputs, outputs, self.opset)
        for at, (name, x) in enumerate(inputs.items()):
            is_static = any(x is other for other in self._static)
            if (
                any(x is other for other in self._fixed)
                or x.dtype not in PLAIN
                or (at and not is_static and self.chance(0.3))
            ):
                case.constants.add(name)
            elif self.is_dynamic and not is_static:
                case.hidden[name] = [dim for dim in range(x.ndim) if self.chance(0.6)]
        return case


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def as_floats(case):
    """For a result of a type that cannot leave a graph."""
    case.nodes.append(helper.make_node("Cast", case.outputs, ["wide"], to=code_of(F32)))
    return case.but(outputs=["wide"])
