"""Cases for the ops on elements, shapes, indices and sequences."""

import math

import ml_dtypes
import numpy as np
from onnx import numpy_helper
from onnx_draws import BF16, F16, F32, F64, FLOATS, MICROSOFT, PLAIN, as_floats, ask, code_of, draws

INT64 = np.iinfo(np.int64)
NARROW = (ml_dtypes.int4, ml_dtypes.uint4)
FLOAT8 = (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2, ml_dtypes.float8_e5m2fnuz)


@draws("""Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Cos Cosh Erf Exp Floor Identity IsInf IsNaN Log Neg Not
    Reciprocal Relu Round Sigmoid Sign Sin Sinh Sqrt Tan Tanh""")
def unary(d):
    x = d.spiced(d.tensor(d.shape(), d.dtype(), d.pick(1, 4)))
    if d.op_type == "Sign" and x.dtype == F16:  # only for this type does onnxruntime lose a NaN
        x = np.nan_to_num(x)
    return d.node(x, detect_negative=d.flag(), detect_positive=d.flag())


@draws("Celu Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Selu Shrink Softplus Softsign Swish ThresholdedRelu")
def activation(d):
    x = d.spiced(d.tensor(d.shape(), d.dtype(), d.pick(1, 30)), finite=True)
    numbers = {name: d.maybe(0.25, 1.0, 2.0, 1.5) for name in ("alpha", "beta", "gamma", "lambd")}
    return d.node(x, approximate=d.maybe("none", "tanh"), bias=d.maybe(0.25, -0.25), **numbers)


@draws("Affine ParametricSoftplus ScaledTanh")
def former_activation(d):
    d.opset = 9
    return d.node(d.tensor(d.shape()), alpha=d.pick(0.5, 2.0), beta=d.pick(0.5, -2.0))


@draws("Expm1 Log1p LogCumSumExp GeGLU SwiGLU")
def newest_formula(d):
    d.opset, d.schema, dtype = 29, None, d.pick(*FLOATS)
    shape = d.shape(1)
    x, y, axis, form = d.tensor(shape, dtype), d.tensor(shape, dtype), d.axis(len(shape)), d.pick("none", "tanh")
    wide = x.astype(F64)
    case, expected = {
        "Expm1": lambda: (d.node(x), np.expm1(wide)),
        "Log1p": lambda: (d.node(abs(x)), np.log1p(abs(wide))),
        "LogCumSumExp": lambda: (d.node(x, axis=axis), np.log(np.exp(wide).cumsum(axis))),
        "GeGLU": lambda: (d.node(x, y, approximate=form), ask("Gelu", x.astype(F32), approximate=form)[0] * y),
        "SwiGLU": lambda: (d.node(x, y, alpha=0.5), wide / (1 + np.exp(-0.5 * wide)) * y),
    }[d.op_type]()
    return case.but(expected=[expected.astype(dtype)])


def operands(d, count):
    shape, dtype = d.shape(), d.dtype()
    shapes = [d.broadcastable(shape) if d.opset > 7 or count == 2 else shape for _ in range(count)]
    scale = 1 if dtype in FLOATS else d.pick(1, 1, 10**18)
    return [d.tensor(each, dtype, scale) for each in shapes]


@draws("Add And BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less LessOrEqual Mul Or Sub Xor")
def binary(d):
    return d.node(*map(d.spiced, operands(d, 2)))


@draws("Div Mod")
def division(d):
    a, b = operands(d, 2)
    if a.dtype in FLOATS:
        return d.node(d.spiced(a), d.spiced(b), fmod=d.flag() if d.opset >= 28 else 1)
    return d.node(a, np.where((b == 0) | (b == -1), 3, b).astype(b.dtype), fmod=d.flag())


@draws("Max Min")
def extreme(d):
    return d.node(*map(d.spiced, operands(d, d.count(1, 3))))


@draws("Sum Mean")
def total(d):
    return d.node(*(d.large(x.shape, x.dtype) for x in operands(d, d.count(1, 4))))


@draws("Pow")
def power(d):
    shape, dtype = d.shape(), d.dtype()
    kind = d.dtype(1) if d.opset >= 12 else dtype
    exponent = d.between(d.pick([], d.broadcastable(shape)), 0, 3, kind)
    if dtype in FLOATS and d.chance(0.3) and kind.itemsize >= 4:
        odd = 2049 if kind == F32 else 2**24 + 1
        return d.node(d.between(shape, -1, 1).astype(dtype), np.full_like(exponent, odd))
    base = d.tensor(shape, dtype)
    return d.node(d.spiced(base) if dtype in FLOATS or kind not in FLOATS else abs(base), exponent)


@draws("BitShift")
def shift(d):
    shape, dtype = d.shape(), d.dtype()
    by = d.between(d.broadcastable(shape), 0, dtype.itemsize * 8 + 1, dtype)
    return d.node(d.tensor(shape, dtype, 20), by, direction=d.pick("LEFT", "RIGHT"))


@draws("PRelu")
def parametric_relu(d):
    x = d.tensor(d.shape(), d.dtype())
    return d.node(x, d.tensor(d.broadcastable(x.shape), x.dtype))


@draws("Where")
def where(d):
    shape, dtype = d.shape(), d.dtype(1)
    return d.node(*(d.spiced(d.tensor(d.broadcastable(shape), kind)) for kind in (np.bool_, dtype, dtype)))


@draws("Clip")
def clip(d):
    x = d.spiced(d.tensor(d.shape(), d.dtype()))
    low, high = d.maybe(0.0, 1.0), d.maybe(1.0, 3.0, 0.0 if d.opset >= 11 else 1.0)
    if x.dtype != F32 and d.opset < 12 or x.dtype == BF16:  # the limits of float32 would stand in for theirs
        x = d.tensor(x.shape, x.dtype)
    return d.node(x, d.setting(low, x.dtype), d.setting(high, x.dtype), min=low, max=high)


@draws("Cast CastLike")
def cast(d):
    inner = [*(FLOAT8 if d.opset >= 19 else ()), *(NARROW if d.opset >= 21 else ())]
    target = np.dtype(d.pick(*PLAIN, *inner, *inner))
    x = d.tensor(d.shape(), d.dtype(), d.pick(1, 20))
    if BF16 in (x.dtype, target):
        return None
    if target in FLOAT8 and x.dtype in FLOATS:
        x = d.spiced(d.tensor(x.shape, x.dtype, d.pick(1, 300, 10**5)))
    elif x.dtype in FLOATS and target not in FLOATS:  # what is out of range, or a tie for 4 bits, has no agreed answer
        x = (np.floor(abs(x) % 7) + d.pick(0.25, 0.75)).astype(x.dtype)
    case = d.node(np.asarray(x), np.zeros(1, target), to=code_of(target), saturate=d.flag())
    return as_floats(case.but(runs_on_linalg=target not in FLOAT8)) if target in inner else case


@draws("BitCast")
def bit_cast(d):
    source, target = d.pick((F32, np.int32), (np.int32, F32), (F64, np.int64), (np.int8, np.uint8), (F16, np.int16))
    return d.node(abs(d.tensor(d.shape(1), np.dtype(source), 10)), to=code_of(target))


@draws("Constant")
def constant(d):
    values = {"value_int": 3, "value_ints": [1, -2], "value_float": 0.1, "value_floats": [0.5, -1.0]}
    name = d.pick("value", *(values if d.opset >= 12 else ()))
    tensor = numpy_helper.from_array(d.tensor(d.shape(), d.pick(F32, F16, F64)))
    return d.node(**{name: values.get(name, tensor)})


@draws("ConstantOfShape")
def constant_of_shape(d):
    value = d.spiced(d.tensor([1], d.pick(*(x for x in PLAIN if x != BF16))))
    return d.node(d.setting(d.shape()), value=d.maybe(numpy_helper.from_array(value)))


@draws("Dropout")
def dropout(d):
    if d.opset >= 12 and d.chance():
        x = np.ones(8000, d.dtype())
        return d.node(x, d.setting(d.maybe(0.2), F32), d.setting(True, np.bool_), outputs=2).but(is_random=True)
    x = d.tensor(d.shape(), d.dtype())
    outputs = d.count(1, 2) if d.opset >= 12 else 1
    return d.node(x, d.setting(0.3, F32), d.setting(d.maybe(False), np.bool_), ratio=0.3, outputs=outputs)


@draws("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
def random_numbers(d):
    if d.op_type == "Multinomial":
        case = d.node(d.tensor([1, 4]), sample_size=8000, dtype=d.maybe(6, 7), seed=1.0)
    else:
        like = np.full([80, 100], d.pick(0.1, 0.7), F32)
        numbers = {"mean": d.maybe(2.0), "scale": d.maybe(3.0), "low": d.maybe(-2.0), "high": d.maybe(5.0)}
        case = d.node(like, shape=[80, 100], dtype=d.maybe(1, 11), seed=1.0, **numbers)
    # onnxruntime follows the function body, which gives 0 with the probability that the text has for 1.
    if d.op_type == "Bernoulli":
        case.expected = [(d.numbers.random(like.shape) < like).astype(case.answer()[0].dtype)]
    return case.but(is_random=True)


@draws("Shape Size NonZero")
def query(d):
    x = d.tensor(d.shape(d.op_type == "NonZero"), d.dtype())
    return d.node(x, start=d.maybe(-5, -1, 1, 5), end=d.maybe(-5, -1, 0, 2, 5))


@draws("Reshape")
def reshape(d):
    x = d.tensor(d.shape(), d.dtype())
    sizes = d.random.sample(x.shape, x.ndim) + [1] * d.count(0, 1)
    sizes = [0 if at < x.ndim and size == x.shape[at] and d.chance() else size for at, size in enumerate(sizes)]
    if sizes and x.size and d.chance():
        sizes[d.count(0, len(sizes) - 1)] = -1
    if d.opset >= 15 and x.ndim and x.size and d.chance(0.4):
        body = "own = Shape<end = 1>(like)  size = Sub(own, less)  shape = Concat<axis = 0>(size, rest)"
        less = d.count(0, 2)
        like = d.tensor([less + d.pick(0, 1, x.shape[0])])
        settings = {"less": d.fixed(np.array([less])), "rest": d.fixed(np.array([-1]))}
        return d.graph(body + "  y = Reshape(x, shape)", x=x, like=like, **settings)
    return d.node(x, d.setting(sizes), allowzero=d.flag())


@draws("Flatten Transpose")
def rearrange(d):
    x = d.tensor(d.shape(), d.dtype())
    axis = d.count(-x.ndim if d.opset >= 11 else 0, x.ndim)
    return d.node(x, axis=d.maybe(axis), perm=d.maybe(d.random.sample(range(x.ndim), x.ndim)))


@draws("Squeeze")
def squeeze(d):
    shape = d.shape(1)
    axes = d.axes(len(shape))
    for axis in axes:
        shape[axis] = 1
    x = d.tensor(shape, d.dtype())
    return d.node(x, d.setting(axes), axes=axes) if d.chance(0.7) else d.node(d.static(x), d.setting(d.maybe([])))


@draws("Unsqueeze")
def unsqueeze(d):
    rank = d.count(1, 5)
    axes = d.axes(rank)
    return d.node(d.tensor(d.shape(rank - len(axes), rank - len(axes)), d.dtype()), d.setting(axes), axes=axes)


def resized(shape, axis, size):
    shape = list(shape)
    shape[axis] = size
    return shape


@draws("Concat")
def concat(d):
    shape, dtype = d.shape(1), d.dtype()
    axis = d.axis(len(shape))
    return d.node(*(d.tensor(resized(shape, axis, size), dtype) for size in d.counts(d.count(1, 3), 0, 3)), axis=axis)


@draws("Split")
def split(d):
    shape, lengths = d.shape(1), d.counts(d.count(1, 3), 0, 3)
    axis = d.axis(len(shape))
    x = d.tensor(resized(shape, axis, sum(lengths)), d.dtype())
    if d.chance():
        return d.node(x, d.setting(lengths), split=lengths, axis=axis, outputs=len(lengths))
    return d.node(x, axis=axis, num_outputs=len(lengths), outputs=len(lengths))


@draws("Slice")
def slice_(d):
    x = d.tensor(d.shape(1), d.dtype())
    axes = d.axes(x.ndim)
    steps = [d.pick(1, 1, 2, -1, -2, INT64.max, -INT64.max) for _ in axes]
    starts = [d.pick(*range(-5, 6), INT64.max, INT64.min) for _ in axes]
    # Going backwards, onnxruntime reads the largest end as the smallest.
    ends = [d.pick(*range(-5, 6), INT64.min, INT64.max if step > 0 else 9) for step in steps]
    axes = d.maybe(axes, axes)
    return d.node(x, *map(d.setting, (starts, ends, axes, d.maybe(steps))), starts=starts, ends=ends, axes=axes)


@draws("Expand")
def expand(d):
    shape = d.shape()
    return d.node(d.tensor(d.broadcastable(shape), d.dtype()), d.setting(d.broadcastable(shape)))


@draws("Tile")
def tile(d):
    x = d.tensor(d.shape(1), d.dtype())
    return d.node(x, d.setting(d.counts(x.ndim, d.pick(0, 1, 1), 3)))


@draws("Range")
@draws("Range", MICROSOFT)
def range_(d):
    dtype = d.pick(F32, F64, np.int16, np.int32, np.int64)
    unit = d.pick(0.1, 0.25, 0.3) if dtype in FLOATS else d.pick(1, 3000)
    numbers = d.count(-9, 9), d.count(-9, 9), d.pick(1, 2, 3, -1, -4)
    return d.node(*(d.setting(number * unit, dtype) for number in numbers))


@draws("Pad")
def pad(d):
    mode = d.maybe("constant", "reflect", "edge", *(["wrap"] if d.opset >= 19 else []))
    x = d.tensor(d.shape(1, empty=0.1 if mode is None else 0), d.dtype())
    axes = d.maybe(d.axes(x.ndim)) if d.opset >= 18 else None
    sizes = x.shape if axes is None else [x.shape[axis] for axis in axes]
    pads = [d.count(-((size - 1) // 2) if size else 0, 3) for size in sizes * 2]
    value = d.maybe(1.0, 3.0)
    return d.node(x, d.setting(pads), d.setting(value, x.dtype), d.setting(axes), mode=mode, pads=pads, value=value)


@draws("CenterCropPad")
def center_crop_pad(d):
    x = d.tensor(d.shape(1, empty=0), d.dtype())
    axes = d.maybe(d.axes(x.ndim))
    return d.node(x, d.setting(d.counts(len(axes or x.shape), 1, 7)), axes=axes)


@draws("DepthToSpace SpaceToDepth")
def blocks(d):
    block, (batch, channels, height, width) = d.count(1, 3), d.shape(4, 4, empty=0)
    shape = [batch, channels * block**2, height, width]
    if d.op_type == "SpaceToDepth":
        shape = [batch, channels, height * block, width * block]
    return d.node(d.tensor(shape, d.dtype()), blocksize=block, mode=d.maybe("DCR", "CRD"))


@draws("EyeLike")
def eye_like(d):
    return d.node(d.tensor(d.shape(2, 2), d.pick(F32, np.int32)), k=d.maybe(-5, -1, 1, 2), dtype=d.maybe(1, 7, 11))


@draws("Trilu")
@draws("Trilu", MICROSOFT)
def triangle(d):
    return d.node(d.spiced(d.tensor(d.shape(2), d.dtype())), d.setting(d.maybe(-5, -1, 1, 2)), upper=d.flag())


def indices(d, shape, size):
    return d.between(shape, -size if d.opset >= 11 else 0, size - 1, d.pick(np.int32, np.int64))


@draws("Gather")
def gather(d):
    x = d.tensor(d.shape(1, empty=0), d.dtype())
    axis = d.axis(x.ndim)
    return d.node(x, indices(d, d.shape(0, 2), x.shape[axis]), axis=axis)


@draws("GatherElements")
def gather_elements(d):
    x = d.tensor(d.shape(1, empty=0), d.dtype())
    axis = d.axis(x.ndim)
    shape = resized([d.count(1, size) for size in x.shape], axis, d.count(0, 5))
    return d.node(x, indices(d, shape, x.shape[axis]), axis=axis)


def coordinates(d, shape, sizes):
    return d.static(np.stack([d.between(shape, -size, size - 1) for size in sizes], -1))


@draws("GatherND")
@draws("GatherND", MICROSOFT)
def gather_nd(d):
    x = d.tensor(d.shape(1, empty=0), d.dtype())
    batch = d.count(0, x.ndim - 1) if d.opset >= 12 and not d.domain else 0
    index = coordinates(d, [*x.shape[:batch], *d.shape(0, 2)], x.shape[batch : d.count(batch + 1, x.ndim)])
    return d.node(x, index, batch_dims=batch or None)


def reduction(d):
    return d.maybe(*["none", "add", "mul", "max", "min"][: 5 if d.opset >= 18 else 3]) if d.has("reduction") else None


@draws("Scatter ScatterElements")
def scatter_elements(d):
    d.opset = 9 if d.op_type == "Scatter" else d.opset
    x, how = d.tensor(d.shape(1, empty=0), d.dtype()), reduction(d)
    axis = d.axis(x.ndim)
    index = indices(d, [d.count(1, size) for size in x.shape], x.shape[axis])
    if how in (None, "none"):
        index = index.argsort(axis)
    return d.node(x, index, d.tensor(index.shape, x.dtype), axis=axis, reduction=how)


@draws("ScatterND")
def scatter_nd(d):
    x, how = d.tensor(d.shape(1, empty=0), d.dtype()), reduction(d)
    depth = d.count(1, x.ndim)
    index = coordinates(d, d.shape(0, 2), x.shape[:depth])
    if how in (None, "none"):
        index = d.static(np.unique(index.reshape(-1, depth) % x.shape[:depth], axis=0))
    return d.node(x, index, d.tensor(index.shape[:-1] + x.shape[depth:], x.dtype), reduction=how)


@draws("TensorScatter")
def tensor_scatter(d):
    cache, mode = d.tensor(d.shape(3, empty=0), d.dtype()), d.maybe("linear", "circular")
    axis = d.count(1, cache.ndim - 1) - d.pick(0, cache.ndim)
    room, length = cache.shape[axis], d.count(1, cache.shape[axis])
    starts = d.between(cache.shape[:1], 0, 2 * room if mode == "circular" else room - length)
    update = d.tensor(resized(cache.shape, axis, length), cache.dtype)
    return d.node(cache, update, d.maybe(starts), axis=axis, mode=mode)


@draws("Compress")
def compress(d):
    x = d.tensor(d.shape(1), d.dtype())
    axis = d.maybe(d.axis(x.ndim))
    return d.node(x, d.tensor([d.count(0, x.size if axis is None else x.shape[axis])], np.bool_), axis=axis)


@draws("OneHot")
def one_hot(d):
    kind, depth_kind, dtype = d.pick((np.int64,) * 3, (np.int64, np.int64, F32), (F32, F32, F32), (np.int32, F32, F32))
    # Opset 9 says that a negative index is never hot, and onnxruntime counts it from the end.
    index = d.between(d.shape(1, 3), -6 if d.opset >= 11 else 0, 6).astype(kind)
    values = d.static(d.tensor([2], dtype))
    return d.node(index, d.setting(d.count(1, 5), depth_kind), values, axis=d.maybe(d.axis(index.ndim + 1)))


@draws("ReverseSequence")
def reverse_sequence(d):
    x, time = d.tensor(d.shape(2, empty=0), d.dtype()), d.count(0, 1)
    return d.node(x, d.between([x.shape[1 - time]], 0, x.shape[time]), time_axis=time, batch_axis=1 - time)


@draws("TfIdfVectorizer")
def grams(d):
    x, least = d.between([*d.shape(0, 1, empty=0), d.count(1, 8)], 0, 2, d.pick(np.int32, np.int64)), d.count(1, 2)
    return d.node(
        x, mode=d.pick("TF", "IDF", "TFIDF"), min_gram_length=least, max_gram_length=d.count(least, 3),
        max_skip_count=d.count(0, 2), pool_int64s=[0, 2, 0, 1, 2, 2, 1, 0, 1], ngram_counts=[0, 2, 6],
        ngram_indexes=d.random.sample(range(5), 5), weights=d.maybe([0.5, 2.0, 3.0, 0.1, 7.0]),
    )  # fmt: skip


@draws("Unique")
def unique(d):
    x = d.between(d.shape(1, 3, empty=0), -1, 1).astype(d.pick(F32, np.int64, np.int8))
    return d.node(x, axis=d.maybe(d.axis(x.ndim)), sorted=d.flag(), outputs=d.count(1, 4))


@draws("""ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare""")
def reduce_(d):
    dtype, kind = d.dtype(), d.op_type.removeprefix("Reduce")
    is_float = dtype in FLOATS
    if kind == "LogSumExp" and not is_float:  # onnxruntime truncates on the way, and opset 28 dropped integers
        return None
    shape = d.shape(empty=0.15 if kind != "Mean" and (is_float or "Log" not in kind) else 0)
    if kind == "Prod":
        x = d.tensor(shape[:2], dtype, 1 if is_float else 0.4)
    else:
        x = d.large(shape, dtype) if is_float or kind in ("Mean", "Max", "Min") else d.tensor(shape, dtype)
    x = d.tensor(shape, dtype) if kind == "LogSumExp" and dtype == F16 else x  # onnxruntime's powers overflow
    x = d.tensor(shape, dtype, 5000) if kind == "L2" and not is_float else x
    x = np.asarray(abs(x) + dtype.type(1)) if kind == "LogSum" else x
    axes = d.maybe(d.axes(x.ndim, least=0))
    return d.node(x, d.setting(axes), axes=axes, keepdims=d.flag(), noop_with_empty_axes=d.flag())


@draws("ArgMax ArgMin")
def position(d):
    x = d.between(d.shape(1, empty=0), 0, 3).astype(d.dtype())
    return d.node(x, axis=d.maybe(d.axis(x.ndim)), keepdims=d.flag(), select_last_index=d.flag())


@draws("CumSum CumProd")
def running(d):
    x = d.tensor(d.shape(1), d.dtype())
    return d.node(x, d.setting(d.axis(x.ndim), d.pick(np.int32, np.int64)), exclusive=d.flag(), reverse=d.flag())


@draws("TopK")
def top_k(d):
    x = d.between(d.shape(1, empty=0), 0, 3).astype(d.dtype())
    axis = d.axis(x.ndim)
    k = d.count(0 if d.opset >= 10 else 1, x.shape[axis])
    return d.node(x, d.setting([k]), k=k, axis=axis, largest=d.flag(), outputs=2)


@draws("HannWindow HammingWindow BlackmanWindow")
def window(d):
    return d.node(d.setting(d.count(2, 12), d.dtype()), periodic=d.flag(), output_datatype=d.maybe(1, 11))


@draws("DFT")
def fourier(d):
    onesided, inverse = d.flag(), d.flag()
    x = d.static(d.tensor([*d.shape(2, 3, empty=0), d.pick(1, 2)], d.dtype()))
    axis = d.maybe(d.count(1, x.ndim - 2), -2)
    length = d.maybe(3, 4, 8)
    if onesided and inverse:  # onnxruntime does not trim or pad half a spectrum as the standard does
        x = d.static(d.tensor([2, *[3] * (x.ndim - 2), 2], x.dtype))
        length = d.maybe(4, 5)
    return d.node(x, d.setting(length), d.setting(axis), axis=axis, onesided=onesided, inverse=inverse)


@draws("STFT")
def short_fourier(d):
    dtype, width = d.dtype(), d.count(2, 6)
    x, window = d.static(d.tensor([d.count(1, 2), d.count(6, 14), 1], dtype)), d.maybe(d.tensor([width], dtype))
    length = width if window is None else d.maybe(width)
    return d.node(x, d.setting(d.count(1, 3)), window, d.setting(length), onesided=d.flag())


@draws("MelWeightMatrix")
def mel_weights(d):
    counts = d.count(2, 8), d.pick(16, 31, 64), d.pick(8000, 16000)
    edges = d.pick(0, 20, 300), d.pick(3000, 3900)
    return d.node(*map(d.setting, counts), *(d.setting(x, F32) for x in edges), output_datatype=d.maybe(1, 11))


@draws("Pack Unpack")
def packing(d):
    d.opset, word = 29, d.pick(8, 8, 32) if d.op_type == "Pack" else 8
    radix, group = d.pick((2, 1), (8, 1), (32, 1), (3, 5), (5, 3))
    codes = d.between([2, d.count(1, 9)], 0, radix - 1, np.uint8)
    width, rows = (radix**group - 1).bit_length(), []
    for row in codes.tolist():
        stream = sum(code * radix ** (at % group) << at // group * width for at, code in enumerate(row))
        rows.append([stream >> at & 2**word - 1 for at in range(0, math.ceil(len(row) / group) * width, word)])
    words, axis = np.array(rows, f"uint{word}"), d.pick(0, -1)
    codes, words = (x.T.copy() if axis == 0 else x for x in (codes, words))
    form = {"bits": width} if group == 1 else {"radix": radix, "group_size": group}
    if d.op_type == "Pack":
        return d.node(codes, axis=axis, output_type=code_of(words.dtype), **form).but(expected=[words])
    return d.node(words, d.setting(codes.shape[axis]), axis=axis, **form).but(expected=[codes])


@draws("If")
def branch(d):
    body = """y = If(go) <then_branch = a () => (float[?] u) { u = Neg(x) },
        else_branch = b () => (float[?] v) { v = Concat<axis = 0>(x, x) }>"""
    return d.graph(body, x=d.tensor(d.shape(1, 1)), go=d.setting(d.pick(True, False, [True], [False]), np.bool_))


@draws("Loop")
def loop(d):
    d.opset, one = max(d.opset, 11), d.pick("", "[1]")
    body = f"""y, rows, counts = Loop({d.pick("trips", "trips", "")}, go, x) <body = b (int64{one} at, bool{one} on,
        float[2] v) => (bool{one} again, float[2] w, float[2] row, int64{one} count) {{
        again = Less(at, last)  w = Add(v, x)  row = Tanh(w)  count = Identity(at) }}>"""
    controls = {"trips": d.count(0, 3), "go": d.chance(0.8), "last": d.count(0, 4)}
    settings = {name: d.setting(value, type(value)) for name, value in controls.items()}
    return d.graph(body, "y rows counts", x=d.static(d.tensor([2])), **settings)


@draws("Scan")
def scan(d):
    layout = f"directions = [{d.count(0, 1)}]"
    shapes, lengths = ([2, 2], [2, 3, 2]), ", "
    if d.opset > 8:
        axis = d.axis(2)
        layout = f"""scan_input_axes = [{axis}], scan_output_axes = [{d.axis(2)}], scan_input_{layout},
            scan_output_directions = [{d.count(0, 1)}]"""
        shapes, lengths = ([2], resized([2, 2], axis, d.count(1, 4))), ""
    body = f"""y, rows = Scan({lengths and '"", '}first, x) <num_scan_inputs = 1, {layout},
        body = b (float[2] v, float[2] item) => (float[2] w, float[2] row) {{ w = Add(v, item)  row = Mul(w, v) }}>"""
    return d.graph(body, "y rows", first=d.static(d.tensor(shapes[0])), x=d.static(d.tensor(shapes[1])))


@draws("""ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength
    SequenceMap SplitToSequence""")
def sequence(d):
    d.opset = 17
    keeps = d.count(0, 1)
    made = {
        "SequenceConstruct": "s = SequenceConstruct(x, z, x)",
        "SequenceEmpty": "e = SequenceEmpty()  f = SequenceInsert(e, x)  s = SequenceInsert(f, z)",
        "SplitToSequence": d.pick(
            f"s = SplitToSequence<axis = -1, keepdims = {keeps}>(x)", "s = SplitToSequence(x, parts)"
        ),
    }
    edited = {
        "SequenceErase": d.pick("t = SequenceErase(s)", "t = SequenceErase(s, at)"),
        "SequenceInsert": d.pick("t = SequenceInsert(s, z)", "t = SequenceInsert(s, z, at)"),
        "SequenceMap": "t = SequenceMap(s, z) <body = b (float[] u, float[] v) => (float[] w) { w = Mul(u, v) }>",
    }
    body = f"""{made.get(d.op_type, made["SequenceConstruct"])}  {edited.get(d.op_type, "t = Identity(s)")}
        y = ConcatFromSequence<axis = {d.count(-1, 0)}, new_axis = {d.count(0, 1)}>(t)
        item = SequenceAt(t, at)  length = SequenceLength(t)"""
    settings = {"at": d.fixed(np.array(d.count(-2, 1))), "parts": d.fixed(np.array(d.pick(2, 3, [1, 3])))}
    return d.graph(body, "y item length", x=d.static(d.tensor([4, 2])), z=d.static(d.tensor([4, 2])), **settings)


@draws("Optional OptionalGetElement OptionalHasElement")
def optional(d):
    full = "o = Optional(x)  has = OptionalHasElement(o)  y = OptionalGetElement(o)"
    empty = "o = Optional<type = float[2]>()  has = OptionalHasElement(o)  y = Neg(x)"
    return d.graph(d.pick(full, empty), "y has", x=d.tensor(d.shape(), F32))
