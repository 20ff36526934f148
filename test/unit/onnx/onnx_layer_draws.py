"""Cases for products, norms and activations."""

import numpy as np
from onnx_draws import BF16, F16, F32, FLOATS, MICROSOFT, ask, draws


def product_shapes(d, least=1):
    batch, (rows, inner, columns) = d.shape(0, 2, empty=0), d.shape(3, 3, empty=0.1 * (least == 1))
    a, b = [*d.broadcastable(batch), rows, inner], [*d.broadcastable(batch), inner, columns]
    return [inner] if least == 1 and d.chance(0.15) else a, [inner] if least == 1 and d.chance(0.15) else b


@draws("MatMul")
def matmul(d):
    dtype = d.dtype()
    return d.node(*(d.tensor(shape, dtype) for shape in product_shapes(d)))


@draws("Gemm")
@draws("FusedGemm", MICROSOFT)
def gemm(d):
    dtype, (rows, inner, columns), flips = d.dtype(), d.shape(3, 3), (d.flag(), d.flag())
    scale = d.pick(1, 200) if not d.domain and dtype in FLOATS else 1
    shapes = [shape[::-1] if flip else shape for shape, flip in zip(([rows, inner], [inner, columns]), flips)]
    c = d.tensor(d.broadcastable([rows, columns]), dtype, scale**2)
    settings = {"alpha": d.maybe(0.0625, -2.0), "beta": d.maybe(0.0, 0.5, 4.0), "transA": flips[0], "transB": flips[1]}
    if d.domain:
        forms = {"Relu": "", "Tanh": "", "Softplus": "", "LeakyRelu": "alpha", "Elu": "alpha", "Selu": "alpha gamma"}
        forms |= {"HardSigmoid": "alpha beta", "ThresholdedRelu": "alpha", "ParametricSoftplus": "alpha beta"}
        name = settings["activation"] = d.pick(*forms)
        settings |= {f"activation_{key}": d.pick(0.3, 1.5) for key in forms[name].split()}
    return d.node(*(d.tensor(shape, dtype, scale) for shape in shapes), d.maybe(c) if d.opset >= 11 else c, **settings)


@draws("FusedMatMul TransposeMatMul", MICROSOFT)
def fused_matmul(d):
    dtype, operands, settings = d.dtype(), [], {"alpha": d.maybe(0.0625)}
    for side, shape in zip("AB", ([2, 3, 2, 4], [2, 3, 4, 5])):
        x = d.tensor(shape, dtype, d.pick(1, 200))
        flip, roll = d.flag(), d.flag() if d.op_type == "FusedMatMul" else None
        x = x.swapaxes(-1, -2) if flip else x
        operands.append((np.moveaxis(x, -2, 0) if roll else x).copy())
        settings |= {f"trans{side}": flip, f"transBatch{side}": roll}
    return d.node(*operands, **settings)


@draws("GroupedMatMul")
def grouped_matmul(d):
    d.opset, flip = 29, d.count(0, 1)
    x, weights, groups, bias = d.tensor([3, 4]), d.tensor([2, 4, 5]), d.between([3, 2], 0, 1), d.maybe(d.tensor([2, 5]))
    expected = np.einsum("mk,mskn->msn", x, weights[groups]) + (0 if bias is None else bias[groups])
    return d.node(x, weights.swapaxes(1, 2).copy() if flip else weights, groups, bias, transB=flip).but(
        expected=[expected]
    )


@draws("Einsum")
def einsum(d):
    equation = d.pick(
        "ij,jk->ik", "ij, kj", "ii->i", "ii", "...ij->...ji", "i,j,ij->", "bij,...jk->bik...", "ij->j", "Ab,bc"
    )
    sizes, dtype = dict(zip("ijkbAc.", d.counts(7, 1, 3))), d.dtype()
    terms = equation.replace("...", ".").replace(" ", "").partition("->")[0].split(",")
    return d.node(*(d.tensor([sizes[label] for label in term], dtype) for term in terms), equation=equation)


@draws("Det")
@draws("Inverse", MICROSOFT)
def square_matrices(d):
    size = d.count(1, 4)
    return d.node((d.tensor([*d.shape(0, 2, empty=0), size, size]) + 4 * np.eye(size)).astype(d.dtype()))


@draws("CDist", MICROSOFT)
def distances(d):
    return d.node(d.tensor([3, 4]), d.tensor([2, 4]), metric=d.maybe("euclidean", "sqeuclidean"))


@draws("Softmax LogSoftmax Hardmax LpNormalization")
def rows(d):
    x = d.large(d.shape(2), d.dtype())
    return d.node(x, axis=d.maybe(d.axis(x.ndim)), p=d.maybe(1, 2))


@draws("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def layer_norm(d):
    x = d.large(d.shape(1, empty=0), d.dtype())
    axis = d.axis(x.ndim)
    scale, bias = (d.tensor(d.pick(x.shape[axis:], x.shape[axis:], d.broadcastable(x.shape)), x.dtype) for _ in "ab")
    if d.op_type != "LayerNormalization":
        return d.node(x, scale, axis=axis, epsilon=d.maybe(0.1))
    outputs = d.count(1, 3) if x.dtype in (F16, F32) else 1
    return d.node(x, scale, d.maybe(bias), axis=axis, epsilon=d.maybe(0.1), outputs=outputs)


@draws("InstanceNormalization GroupNormalization")
def group_norm(d):
    groups, dtype = d.count(1, 3), d.dtype()
    d.opset = 21 if d.op_type == "GroupNormalization" else d.opset  # its first version is withdrawn
    x = d.large([d.count(1, 2), groups * d.count(1, 2), *d.counts(d.count(1, 2), 3, 4)], dtype)
    return d.node(x, *(d.tensor(x.shape[1:2], dtype) for _ in "ab"), num_groups=groups, epsilon=d.maybe(0.1))


@draws("BatchNormalization")
def batch_norm(d):
    x, spatial, trains = d.large(d.shape(2, empty=0), d.dtype()), d.flag(), d.opset >= 14 and d.chance()
    shape = x.shape[1:] if d.has("spatial") and spatial == 0 else x.shape[1:2]
    parameters = *(d.tensor(shape, x.dtype) for _ in "abc"), d.between(shape, 0.5, 2, x.dtype)
    settings = {"epsilon": d.maybe(0.1), "momentum": d.maybe(0.7), "spatial": spatial, "training_mode": int(trains)}
    return d.node(x, *parameters, outputs=3 if trains else 1, **settings)


@draws("MeanVarianceNormalization")
def standardize(d):
    return d.node(
        d.tensor(d.counts(4, 3, 4), d.pick(F32, BF16) if d.opset > 9 else F32), axes=d.maybe([0, 1, 2, 3], [0, 2, 3])
    )


@draws("LRN")
def local_response_norm(d):
    numbers = {"alpha": d.maybe(0.01), "beta": d.maybe(0.5), "bias": d.maybe(2.0)}
    return d.node(d.large(d.shape(4, 4, empty=0), d.dtype()), size=d.pick(1, 3, 5), **numbers)


@draws("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(d):
    x = d.tensor([3, 4, *d.shape(0, 2, empty=0)], d.dtype())
    labels, ignored = d.between([3, *x.shape[2:]], 0, 3, d.dtype(1)), d.maybe(1, -1, 7)
    if ignored is not None:
        labels.flat[:2] = ignored, 0
    weights = d.maybe(d.between([4], 0.5, 2, x.dtype))
    return d.node(
        x, labels, weights, ignore_index=ignored, reduction=d.maybe("none", "sum", "mean"), outputs=d.count(1, 2)
    )


@draws("Gelu BiasGelu FastGelu QuickGelu", MICROSOFT)
def fused_gelu(d):
    x = d.tensor(d.shape(1, empty=0), d.dtype(), d.pick(1, 10))
    bias = d.tensor(x.shape[-1:], x.dtype)
    inputs = {"BiasGelu": [bias], "FastGelu": [d.maybe(bias)]}.get(d.op_type, [])
    return d.node(x, *inputs, alpha=d.maybe(1.0, -0.5) if d.op_type == "QuickGelu" else None)


@draws("SkipLayerNormalization SkipSimplifiedLayerNormalization", MICROSOFT)
def skip_norm(d):
    x = d.large([*d.counts(d.count(1, 2), 1, 3), 8], d.dtype())
    skip = d.large(d.pick(x.shape, x.shape[-2:], (1, *x.shape[1:]) if x.ndim == 3 else x.shape), x.dtype)
    scale, shift, bias = (d.tensor([8], x.dtype) for _ in "abc")
    shifts = [d.maybe(bias)] if "Simplified" in d.op_type else [d.maybe(shift), d.maybe(bias)]
    outputs = d.pick(1, [True, False, False, True], 4)
    return d.node(x, skip, scale, *shifts, epsilon=d.maybe(0.1), outputs=outputs)


@draws("EmbedLayerNormalization", MICROSOFT)
def embed_norm(d):
    shape, has_kinds = d.counts(2, 1, 4), d.chance()
    tokens, segments, positions = (d.between(shape, 0, 3, np.int32) for _ in "abc")
    words, places, kinds = (d.tensor([4, 6]) for _ in "abc")
    mask = (np.arange(shape[1]) < d.between([shape[0], 1], 0, 4)).astype(np.int32)
    inputs = tokens, segments if has_kinds else None, words, places, kinds if has_kinds else None
    optional = d.maybe(mask), d.maybe(positions, positions[:1])
    return d.node(*inputs, d.tensor([6]), d.tensor([6]), *optional, epsilon=d.maybe(0.1), outputs=d.count(2, 3))


@draws("GroupNorm SkipGroupNorm", MICROSOFT)
def diffusion_norm(d):
    x, scale, shift, activation = d.tensor([2, 3, 2, 6]), d.tensor([6]), d.tensor([6]), d.count(0, 1)
    skip, bias = d.tensor(d.pick([2, 6], [2, 1, 1, 6], x.shape)), d.maybe(d.tensor([6]))
    more = [skip, bias] if d.op_type == "SkipGroupNorm" else []
    total = (
        x + skip.reshape(2, -1, skip.shape[2] if skip.ndim > 2 else 1, 6) + (0 if bias is None else bias) if more else x
    )
    y = ask("GroupNormalization", total.transpose(0, 3, 1, 2).copy(), scale, shift, num_groups=2)[0].transpose(
        0, 2, 3, 1
    )
    expected = [y / (1 + np.exp(-y)) if activation else y, total][: 2 if more else 1]
    return d.node(x, scale, shift, *more, groups=2, activation=activation, outputs=len(expected)).but(expected=expected)


@draws("BiasAdd BiasSplitGelu", MICROSOFT)
def diffusion_bias(d):
    x, bias, skip = d.tensor([2, 3, 6]), d.tensor([6]), d.tensor([2, 3, 6])
    if d.op_type == "BiasAdd":
        return d.node(x, bias, skip).but(expected=[x + bias + skip])
    return d.node(x, bias).but(expected=[(x + bias)[..., :3] * ask("Gelu", (x + bias)[..., 3:].copy())[0]])
