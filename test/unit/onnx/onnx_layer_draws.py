"""Cases for layers: products, norms, windows, resizing, recurrence, attention and their quantized forms."""

import numpy as np
from onnx import helper
from onnx_draws import BF16, F16, F32, FLOATS, MICROSOFT, as_floats, ask, code_of, draws
from onnx_tensor_draws import FLOAT8, NARROW, indices, resized

BYTES = (np.uint8, np.int8)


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


def window(d, rank, dilates=True):
    """The image's sizes, and the attributes."""
    kernel, auto_pad = d.counts(rank, 1, 3), d.pick(None, None, None, "", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    is_same = (auto_pad or "").startswith("SAME")
    # With SAME, onnxruntime forgets the dilations, and lets a stride beyond the kernel make the padding negative.
    dilations = d.maybe(d.counts(rank, 1, 2)) if dilates and d.has("dilations") and not is_same else None
    strides = d.maybe([d.count(1, k if is_same else 3) for k in kernel])
    pads = [d.count(0, k - 1) for k in kernel * 2]
    pads = None if is_same or auto_pad == "VALID" else d.maybe(pads, pads[:rank] * 2)
    settings = {"kernel_shape": kernel, "auto_pad": auto_pad, "dilations": dilations, "strides": strides, "pads": pads}
    return d.counts(rank, 5, 7), settings


def convolution_shapes(d, rank=None):
    image, settings = window(d, rank or d.count(1, 3))
    groups = d.count(1, 2)
    inner, outer = d.counts(2, 1, 2)
    shapes = [d.count(1, 2), groups * inner, *image], [groups * outer, inner, *settings["kernel_shape"]]
    return *shapes, settings | {"group": groups}


@draws("Conv")
@draws("FusedConv", MICROSOFT)
def convolution(d):
    x, weight, settings = convolution_shapes(d)
    dtype = d.dtype()
    inputs = [d.tensor(x, dtype), d.tensor(weight, dtype), d.maybe(d.tensor(weight[:1], dtype))]
    if d.domain:
        forms = {
            "Relu": None,
            "Tanh": None,
            "Sigmoid": None,
            "LeakyRelu": [0.2],
            "Clip": [-1.0, 2.0],
            "HardSigmoid": [0.3, 0.4],
        }
        plain = ask("Conv", *inputs, **{name: value for name, value in settings.items() if value})[0]
        name = d.pick(*forms)
        inputs.append(d.maybe(d.tensor(plain.shape, dtype)))
        settings |= {"activation": name, "activation_params": forms[name]}
    return d.node(*inputs, **settings)


def channels_last(x):
    return np.moveaxis(x, 1, -1).copy()


@draws("NhwcConv", MICROSOFT)
def channels_last_convolution(d):
    x, weight, settings = convolution_shapes(d, 2)
    x, weight, bias = d.tensor(x), d.tensor(weight), d.tensor(weight[:1])
    (y,) = ask("Conv", x, weight, bias, **{name: value for name, value in settings.items() if value})
    return d.node(channels_last(x), channels_last(weight), bias, **settings).but(expected=[channels_last(y)])


@draws("ConvTranspose")
def transposed_convolution(d):
    x, weight, settings = convolution_shapes(d)
    dtype, groups, rank = d.dtype(), settings["group"], len(x) - 2
    strides, dilations = (settings[name] or [1] * rank for name in ("strides", "dilations"))
    extra = d.maybe([d.count(0, stride - 1) for stride in strides])
    if settings["pads"] is None and settings["auto_pad"] != "VALID" and d.chance(0.4):
        whole = [s * (n - 1) + step * (k - 1) + 1 for n, s, step, k in zip(x[2:], strides, dilations, weight[2:])]
        settings["output_shape"] = [size + d.count(-3, stride - 1) for size, stride in zip(whole, strides)]
    inputs = d.tensor(x, dtype), d.tensor([x[1], weight[0] // groups, *weight[2:]], dtype)
    return d.node(*inputs, d.maybe(d.tensor(weight[:1], dtype)), output_padding=extra, **settings)


@draws("CausalConvWithState", MICROSOFT)
@draws("CausalConvWithState")
def causal_convolution(d):
    d.opset, d.schema, width, dilation = 21 if d.domain else 29, None, d.count(1, 4), d.count(1, 2)
    x, past = d.tensor([2, 3, d.count(1, 5)]), d.maybe(d.tensor([2, 3, (width - 1) * dilation]))
    inputs = x, d.static(d.tensor([3, 1, width])), d.maybe(d.tensor([3])), past
    settings = {"activation": d.pick("none", "silu", "swish"), "dilation": dilation, "outputs": 2}
    return d.node(*inputs, **settings).but(expected=ask(d.op_type, *inputs, domain=MICROSOFT, **settings))


@draws("DeformConv")
def deformable_convolution(d):
    x, weight, settings = convolution_shapes(d, 2)
    settings["auto_pad"], dtype, parts = None, d.dtype(), d.pick(1, x[1])
    plane = ask("Conv", d.tensor(x), d.tensor(weight), **{k: v for k, v in settings.items() if v})[0].shape[2:]
    taps = parts * weight[2] * weight[3]
    offsets, mask = d.tensor([x[0], 2 * taps, *plane], dtype), d.maybe(d.tensor([x[0], taps, *plane], dtype))
    inputs = d.tensor(x, dtype), d.tensor(weight, dtype), offsets, d.maybe(d.tensor(weight[:1], dtype)), mask
    return d.node(*inputs, offset_group=parts, **settings)


def pooling(d, rank, dilates=True):
    image, settings = window(d, rank, dilates)
    # The standard's sizes for VALID and SAME do not depend on the mode, and those of onnxruntime do.
    return image, settings | {"ceil_mode": d.flag() if settings["auto_pad"] in (None, "", "NOTSET") else None}


@draws("AveragePool LpPool MaxPool")
def pool(d):
    image, settings = pooling(d, d.count(1, 3))
    x = d.large([d.count(1, 2), d.count(1, 2), *image], d.dtype())
    more = {"count_include_pad": d.flag(), "p": d.maybe(1, 2, 3), "storage_order": d.flag()}
    return d.node(x, outputs=d.count(1, 2), **settings, **more)


@draws("NhwcMaxPool", MICROSOFT)
def channels_last_pool(d):
    image, settings = pooling(d, 2)
    return d.node(d.tensor([1, *image, 3], d.pick(*BYTES), 20), **settings)


@draws("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(d):
    return d.node(d.large(d.shape(3, 5, empty=0), d.dtype()), p=d.maybe(1, 2, 3))


@draws("MaxUnpool")
def max_unpool(d):
    image, settings = window(d, d.count(1, 3), dilates=False)
    settings = {name: settings[name] for name in ("kernel_shape", "pads")} | {"strides": settings["kernel_shape"]}
    x = d.tensor([d.count(1, 2), 2, *image])
    peaks, places = ask("MaxPool", x, outputs=2, **{name: value for name, value in settings.items() if value})
    return d.node(peaks, places, d.setting(d.maybe(x.shape)), **settings)


@draws("Col2Im")
def columns_to_image(d):
    image, settings = window(d, d.count(2, 3))
    settings["auto_pad"], block = None, settings["kernel_shape"]
    if len(image) == 3:  # onnxruntime misplaces dilated blocks there, so that their sum changes
        settings["dilations"] = None
    places = ask("MaxPool", d.tensor([1, 1, *image]), **{name: value for name, value in settings.items() if value})[
        0
    ].size
    x = d.tensor([2, 2 * int(np.prod(block)), places], d.pick(F32, F16))
    return d.node(x, d.setting(image), d.setting(block), **settings)


@draws("Resize")
def resize(d):
    mode, dtype = d.pick("nearest", "linear", "cubic" if d.opset >= 11 else "nearest"), d.pick(F32, F32, F16, np.uint8)
    x = d.tensor([1, 2, *(d.pick(1, 3, 5, 7, 10, 20) for _ in "hw")], np.dtype(dtype), 1 if dtype in FLOATS else 50)
    scales = [1, 1, *(d.pick(0.3, 0.5, 0.6, 0.7, 1, 1.5, 2, 7 / 3, 3) for _ in "hw")]
    if any(int(size * float(F32.type(scale))) in (0, size * (scale != 1)) for size, scale in zip(x.shape, scales)):
        return None  # where the size stays, onnxruntime copies whatever the scale is
    if d.opset < 11:
        return d.node(x, d.setting(scales, F32), mode=mode).but(steps=mode != "nearest")
    mappings = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"]
    mapping = d.pick(
        *mappings, "half_pixel_symmetric" if d.opset >= 19 else None, "tf_half_pixel_for_nn" if d.opset < 13 else None
    )
    crops, sizes = mapping == "tf_crop_and_resize", [1, 2, *(d.pick(2, 4, 6, 9) for _ in "hw")]
    region = np.array([[0, 0, *d.between([2], -0.2, 0.4, F32)], [1, 1, *d.between([2], 0.6, 1.2, F32)]])
    axes = d.maybe([2, 3], [-1, -2]) if d.opset >= 18 else None
    chosen = axes or [0, 1, 2, 3]
    antialias = d.flag() if mode != "nearest" and d.opset >= 18 and not crops else None
    policy = d.maybe("stretch", "not_larger", "not_smaller")
    by_size, absent = crops or d.chance(), d.fixed(np.zeros(0, F32)) if d.opset < 13 else None
    inputs = (
        d.setting(region[:, chosen].flatten(), F32) if crops else absent,
        absent if by_size else d.setting(np.array(scales)[chosen], F32),
        d.setting(np.array(sizes)[chosen]) if by_size else None,
    )
    return d.node(
        x, *inputs, mode=mode, coordinate_transformation_mode=mapping, axes=axes, antialias=antialias,
        nearest_mode=d.maybe("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        cubic_coeff_a=d.maybe(-0.5), exclude_outside=d.flag() if mode == "cubic" else None,
        extrapolation_value=d.maybe(9.0),
        keep_aspect_ratio_policy=policy if axes == [2, 3] and by_size else None,  # onnxruntime misreads negative axes
    ).but(steps=mode != "nearest")  # fmt: skip


@draws("Upsample")
def upsample(d):
    scales = [1.0, 1.0, d.pick(1.0, 1.5, 2.0), d.pick(1.7, 3.0)]
    x = d.tensor([1, 2, *d.counts(2, 2, 5)])
    return d.node(x, d.setting(scales, F32), scales=scales, mode=d.maybe("nearest", "linear"))


@draws("GridSample")
@draws("GridSample", MICROSOFT)
def grid_sample(d):
    is_new = d.opset >= 20 and not d.domain
    rank, dtype = d.count(2, 3) if is_new else 2, d.dtype()
    mode = d.maybe("nearest", *(name if is_new else "bi" + name for name in ("linear", "cubic")))
    x, grid = d.tensor([2, 2, *d.counts(rank, 1, 5)], dtype), d.tensor([2, *d.counts(rank, 1, 3), rank], dtype)
    return d.node(x, grid, mode=mode, padding_mode=d.maybe("zeros", "border", "reflection"), align_corners=d.flag())


@draws("AffineGrid")
def affine_grid(d):
    rank = d.count(2, 3)
    return d.node(
        d.tensor([2, rank, rank + 1], d.dtype()), d.setting([2, 3, *d.counts(rank, 2, 4)]), align_corners=d.flag()
    )


def boxes(d, shape):
    corners = d.between([*shape, 2], -1, 6, F32)
    return np.concatenate([corners, corners + d.between([*shape, 2], 0, 6, F32)], -1)


@draws("NonMaxSuppression")
def suppression(d):
    batch, classes, count = d.count(1, 2), d.count(1, 2), d.count(0, 8)
    limits = d.setting(d.maybe([2], [9], [9])), d.setting(d.maybe([0.1], [0.4]), F32), d.setting(d.maybe([0.0]), F32)
    found, is_centered = boxes(d, [batch, count]), d.flag()
    scores = d.tensor([batch, classes, count])
    return d.node(abs(found) if is_centered else found, scores, *limits, center_point_box=is_centered)


@draws("RoiAlign")
def roi_align(d):
    count = d.count(1, 3)
    return d.node(
        d.tensor([2, 2, 6, 7]), boxes(d, [count]), d.between([count], 0, 1), mode=d.maybe("avg", "max"),
        output_height=d.maybe(2, 3), output_width=d.maybe(2), sampling_ratio=d.maybe(0, 1, 2),
        spatial_scale=d.maybe(0.5), coordinate_transformation_mode=d.maybe("half_pixel", "output_half_pixel"),
    )  # fmt: skip


@draws("MaxRoiPool")
def roi_pool(d):
    regions = np.concatenate([d.between([3, 1], 0, 1).astype(F32), boxes(d, [3])], 1)
    return d.node(d.tensor([2, 2, 6, 7]), regions, pooled_shape=d.counts(2, 1, 3), spatial_scale=d.maybe(0.5))


def recurrence(d, kind, dtype):
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[kind]
    direction, (steps, batch, inner, width) = d.maybe("forward", "reverse", "bidirectional"), d.counts(4, 1, 3)
    sides = 2 if direction == "bidirectional" else 1
    shapes = [steps, batch, inner], [sides, gates * width, inner], [sides, gates * width, width]
    optional = [d.tensor([sides, 2 * gates * width], dtype), d.between([batch], 0, steps, np.int32)]
    optional += [d.tensor([sides, batch, width], dtype) for _ in "hc"] + [d.tensor([sides, 3 * width], dtype)]
    settings = {"hidden_size": width, "direction": direction, "clip": d.maybe(0.8), "input_forget": d.flag()}
    if d.chance(0.4):
        name = d.pick("Relu", "Softsign", "Softplus", "HardSigmoid", "LeakyRelu", "Elu", "Affine", "ScaledTanh")
        count = sides * functions
        settings["activations"] = [name] * count
        settings |= {f"activation_{key}": d.between([count], 0.2, 0.9, F32).tolist() for key in ("alpha", "beta")}
    return [*(d.tensor(shape, dtype, 0.6) for shape in shapes), *map(d.maybe, optional)], settings


@draws("RNN GRU LSTM")
def recurrent(d):
    inputs, settings = recurrence(d, d.op_type, d.dtype())
    return d.node(*inputs, linear_before_reset=d.flag(), outputs=d.pick(1, 3, [False, True]), **settings)


@draws("DynamicQuantizeLSTM", MICROSOFT)
def quantized_lstm(d):
    inputs, settings = recurrence(d, "LSTM", F32)
    sides, gates, _ = inputs[1].shape
    shape, inputs[4] = d.pick([sides], [sides, gates]), None
    inputs[1:3] = (d.fixed(d.tensor(x.swapaxes(1, 2).shape, np.int8, 10)) for x in inputs[1:3])
    parameters = [d.static(x) for _ in "wr" for x in (d.between(shape, 0.01, 0.02, F32), np.zeros(shape, np.int8))]
    return d.node(*inputs, *parameters, outputs=3, **settings)


@draws("Attention")
def attention(d):
    dtype, (batch, length, new, groups) = d.dtype(), d.counts(4, 1, 3)
    shared, width, old = d.count(1, 2), d.pick(4, 6), d.pick(0, 0, 2)
    new = 1 if old and length == 1 else new  # onnxruntime hides nothing from a single query with a past
    shapes = [batch, shared * groups, length, 4], [batch, shared, new, 4], [batch, shared, new, width]
    parts, settings = [d.tensor(shape, dtype) for shape in shapes], {}
    if d.chance():
        parts = [x.swapaxes(1, 2).reshape(batch, x.shape[2], -1) for x in parts]
        settings = {"q_num_heads": shared * groups, "kv_num_heads": shared}
    leading = d.pick([], [shared * groups], [batch, 1], [1, shared * groups])
    mask = d.maybe(d.tensor([*leading, length, old + new], d.pick(np.bool_, dtype)))
    past = [d.tensor([batch, shared, old, size], dtype) if old else None for size in (4, width)]
    lengths = None if old else d.maybe(d.between([batch], 1, new))
    outputs = d.pick(3, 4) if old else d.pick(1, [True, False, False, True])
    return d.node(
        *parts, mask, *past, lengths, is_causal=d.flag(), scale=d.maybe(0.3), softcap=d.maybe(0.0, 2.0),
        qk_matmul_output_mode=d.maybe(0, 1, 3), softmax_precision=d.maybe(1), outputs=outputs,
        left_window_size=d.maybe(-1, 0, 1), right_window_size=d.maybe(-1, 0, 1), **settings,
    )  # fmt: skip


@draws("RotaryEmbedding")
@draws("RotaryEmbedding", MICROSOFT)
def rotary_embedding(d):
    dtype, (batch, length, heads), turned = d.dtype(), d.counts(3, 1, 3), d.maybe(4, 8)
    x = d.tensor(d.pick([batch, heads, length, 8], [batch, length, heads * 8]), dtype)
    positions = d.between([batch, length], 0, 5)
    tables = [d.tensor([9, (turned or 8) // 2], dtype) for _ in "cs"]
    settings = {"interleaved": d.flag(), "rotary_embedding_dim": turned, "num_heads": heads}
    if d.domain:
        settings["num_heads"] = heads if turned else d.maybe(heads)
        return d.node(x, d.pick(positions, positions[0, :1]), *tables, scale=d.maybe(2.0), **settings)
    return d.node(x, *d.pick([*tables, positions], [table[positions] for table in tables]), **settings)


@draws("LinearAttention", MICROSOFT)
@draws("LinearAttention")
def linear_attention(d):
    d.opset, d.schema = 21 if d.domain else 29, None
    rule, steps, states = d.pick("linear", "gated", "delta", "gated_delta"), d.count(1, 4), d.count(1, 2)
    queries = d.pick(states, 2 * states, 1 if d.domain else states)
    inputs = [d.tensor([2, steps, size]) for size in (queries * 3, states * 3, states * 4)]
    inputs.append(d.maybe(d.tensor([2, states, 3, 4])))
    inputs.append(d.between([2, steps, d.pick(states, states * 3)], -1, 0, F32) if "gated" in rule else None)
    inputs.append(d.between([2, steps, d.pick(states, 1)], 0, 1, F32) if "delta" in rule else None)
    settings = {"q_num_heads": queries, "kv_num_heads": states, "update_rule": rule, "scale": d.pick(0.0, 0.3)}
    return d.node(*inputs, outputs=2, **settings).but(
        expected=ask(d.op_type, *inputs, domain=MICROSOFT, outputs=2, **settings)
    )


def padding_mask(d, batch, length, keys):
    """Each query keeps a key, since the sum with -10000 leaves too few digits to compare."""
    ends, flags = d.between([batch], 1, keys), d.between([batch, length, keys], -1, 2)
    flags[..., 0] = 1
    with_offsets = np.concatenate([ends, np.arange(batch + 1) * length, np.arange(batch + 1) * keys])
    return d.maybe(
        *(x.astype(np.int32) for x in (ends, np.concatenate([ends, ends - 1]), with_offsets, flags, flags[:, 0]))
    )


def padding_settings(d):
    return {"unidirectional": d.flag(), "scale": d.maybe(0.3), "mask_filter_value": d.pick(-3.0, -50.0)}


@draws("Attention QAttention", MICROSOFT)
def projected_attention(d):
    (batch, length), old = d.counts(2, 1, 3), d.pick(0, 0, 2)
    mask, past = padding_mask(d, batch, length, old + length), d.tensor([2, batch, 2, old, 3]) if old else None
    settings = padding_settings(d) | {"num_heads": 2, "outputs": 2 if old else 1}
    if d.op_type == "QAttention":
        x, weight = d.tensor([batch, length, 5], np.uint8, 10), d.tensor([5, 18], d.pick(*BYTES), 10)
        scales = d.setting(0.05, F32), d.static(d.between(d.pick([], [18]), 0.01, 0.03, F32))
        zeros = d.setting(d.maybe(20), np.uint8), d.setting(d.maybe(np.full(scales[1].shape, 3)), weight.dtype)
        return d.node(x, weight, d.tensor([18]), *scales, mask, *zeros, past, **settings)
    widths = None if old else d.maybe([4, 4, 10])
    bias = d.maybe(d.tensor([d.pick(1, batch), d.pick(1, 2), length, old + length]))
    inputs = d.tensor([batch, length, 5]), d.tensor([5, 18]), d.tensor([18]), mask, past, bias
    return d.node(*inputs, qkv_hidden_sizes=widths, **settings)


@draws("MultiHeadAttention", MICROSOFT)
def multi_head_attention(d):
    (batch, length), old, dtype = d.counts(2, 1, 3), d.pick(0, 0, 2), d.dtype()
    new, width = length if old else d.count(1, 4), 6 if old else d.pick(6, 8)
    parts = [d.tensor(shape, dtype) for shape in ([batch, length, 6], [batch, new, 6], [batch, new, width])]
    if not old and d.chance(0.2):
        parts[1:] = (x.reshape(batch, new, 2, -1).swapaxes(1, 2).copy() for x in parts[1:])
    bias = d.maybe(d.tensor([d.pick(1, batch), d.pick(1, 2), length, old + new], dtype))
    past = [d.tensor([batch, 2, old, 3], dtype) if old else None for _ in "kv"]
    inputs = *parts, d.maybe(d.tensor([12 + width], dtype)), padding_mask(d, batch, length, old + new), bias, *past
    case = d.node(*inputs, num_heads=2, outputs=3 if old else 1, **padding_settings(d))
    if not old and all(x.shape == parts[0].shape for x in parts) and d.chance():  # the CPU has no kernel for this
        case.expected, case.hidden = case.answer(), {}
        case.inputs["x0"] = np.stack([x.reshape(batch, length, 2, 3) for x in parts], 3)
        case.nodes[0].input[1:3] = "", ""
    return case


@draws("GroupQueryAttention", MICROSOFT)
def group_query_attention(d):
    dtype, (batch, length, groups), shared, old = d.dtype(), d.counts(3, 1, 3), d.count(1, 2), d.pick(0, 0, 3)
    batch, total = 1 if old and length > 1 else batch, old + length
    parts = [d.tensor([batch, length, count * 16], dtype) for count in (shared * groups, shared, shared)]
    parts = d.pick(parts, parts, [np.concatenate(parts, 2), None, None])
    ends = np.array([total, *d.counts(batch - 1, 1, total)])
    room = d.pick(old, total, total + 2)
    is_filled = np.arange(room)[:, None] < (ends - length)[:, None, None, None]
    past = [d.tensor([batch, shared, room, 16], dtype) * is_filled if room else None for _ in "kv"]
    rotates, causal, scores = d.flag(), d.pick(None, 1, 0), d.pick(None, 0, 1, 2)
    tables = [d.tensor([12, 8], dtype) if rotates else None for _ in "cs"]
    positions = d.maybe(d.between([batch, length], 0, 6)) if rotates else None
    bias = d.maybe(d.tensor([d.pick(1, batch), d.pick(1, shared * groups), length, total], dtype))
    counts = d.static((ends - 1).astype(np.int32)), d.setting(total, np.int32)
    case = d.node(
        *parts, *past, *counts, *tables, positions, bias, d.pick(None, None, d.tensor([shared * groups], dtype)),
        num_heads=shared * groups, kv_num_heads=shared, scale=d.maybe(0.1), softcap=d.pick(None, 0.0, 2.0),
        do_rotary=rotates, rotary_interleaved=d.flag(), smooth_softmax=d.pick(None, -1, 0, 1), causal=causal,
        local_window_size=None if causal == 0 else d.maybe(-1, 1, 2), qk_output=scores, outputs=4 if scores else 3,
    )  # fmt: skip
    if parts[1] is not None and d.chance(0.2):  # the CPU has no kernel that normalizes the heads itself
        gains = {"query_gain": d.tensor([16], dtype), "key_gain": d.tensor([16], dtype)}
        for name, x, gain in zip(("x0", "x1"), parts, gains.values()):
            (normal,) = ask("SimplifiedLayerNormalization", x.reshape(-1, 16), gain, epsilon=1e-6)
            case.inputs[name] = normal.reshape(x.shape)
        case.expected = case.answer()
        case.inputs |= {"x0": parts[0], "x1": parts[1], **gains}
        case.nodes[0].input.extend([""] * (14 - len(case.nodes[0].input)) + list(gains))
    return case


def parameters(d, dtype, shape=(), kind=F32):
    """A scale and a zero point."""
    return d.static(d.between(shape, 0.05, 0.2, kind)), d.static(d.tensor(shape, np.dtype(dtype), 2))


def quantized(d, shape, dtype, per=()):
    return d.tensor(shape, np.dtype(dtype), 10), *parameters(d, dtype, per)


@draws("QuantizeLinear DequantizeLinear")
@draws("QuantizeLinear DequantizeLinear", MICROSOFT)
def quantization(d):
    opset = 13 if d.domain else d.opset
    inner = [*(FLOAT8 if opset >= 19 else ()), *(NARROW if opset >= 21 else ())]
    dtype = np.dtype(d.pick(*BYTES, *BYTES, *inner, *([np.int16] if opset >= 21 else [])))
    shape, kind = d.shape(1, empty=0), d.pick(F32, F32, F16) if opset >= 19 else F32
    axis, block = d.axis(len(shape)), d.maybe(2) if opset >= 21 else None
    per = d.pick([], [shape[axis]] if opset >= 13 else [])
    per = resized(shape, axis, -(-shape[axis] // block)) if block else per
    scale = d.static((2.0 ** d.between(per, -3, 1)).astype(kind))  # so that the quotient is exact in any precision
    zero = d.maybe(np.zeros(per, dtype) if dtype in FLOAT8 else d.static(d.tensor(per, dtype)))
    if d.op_type == "DequantizeLinear":
        x = d.tensor(shape, F32, 10).astype(dtype) if dtype in FLOAT8 else d.tensor(shape, dtype, 20)
        return d.node(x, scale, zero, axis=axis, block_size=block).but(runs_on_linalg=dtype not in FLOAT8)
    x = np.nan_to_num(d.spiced(d.tensor(shape, kind, d.pick(3, 100))), posinf=np.inf, neginf=-np.inf)
    named = code_of(dtype) if zero is None and opset >= 21 else None
    case = d.node(x, scale, zero, axis=axis, block_size=block, output_dtype=named)
    if dtype in NARROW and zero is not None and d.chance():
        case.nodes.insert(0, helper.make_node("Identity", ["x2"], ["zero"]))
        case.nodes[1].input[2] = "zero"
    return as_floats(case.but(runs_on_linalg=dtype not in FLOAT8)) if dtype in inner else case


@draws("DynamicQuantizeLinear")
def dynamic_quantization(d):
    x = d.tensor(d.shape(empty=0), F32, d.pick(0, 1, 1, 50))
    return d.node(np.asarray(d.pick(x, abs(x), -abs(x))), outputs=3).but(steps=1)


@draws("MatMulInteger QLinearMatMul")
@draws("MatMulIntegerToFloat DynamicQuantizeMatMul", MICROSOFT)
def integer_product(d):
    (left, right), dtype = product_shapes(d, 2), d.pick(*BYTES)
    a, a_scale, a_zero = quantized(d, left, dtype)
    b, b_scale, b_zero = quantized(d, right, d.pick(dtype, np.int8), d.pick([], right[-1:] if len(right) == 2 else []))
    bias = d.maybe(d.tensor(right[-1:]))
    inputs = {
        "MatMulInteger": (a, b, d.maybe(a_zero), d.maybe(b_zero)),
        "QLinearMatMul": (a, a_scale, a_zero, b, b_scale, b_zero, *parameters(d, dtype)),
        "MatMulIntegerToFloat": (a, b, a_scale, b_scale, d.maybe(a_zero), d.maybe(b_zero), bias),
        "DynamicQuantizeMatMul": (d.tensor(left), b, b_scale, d.maybe(b_zero), bias),
    }
    return d.node(*inputs[d.op_type]).but(steps=d.op_type == "QLinearMatMul")


@draws("QGemm", MICROSOFT)
def quantized_gemm(d):
    (rows, inner, columns), dtype, flips = d.counts(3, 1, 4), d.pick(*BYTES), (d.flag(), d.flag())
    a = quantized(d, [inner, rows] if flips[0] else [rows, inner], dtype)
    b = quantized(d, [columns, inner] if flips[1] else [inner, columns], np.int8, d.pick([], [columns]))
    bias = d.maybe(d.tensor(d.broadcastable([rows, columns]), np.dtype("int32"), 50))
    result = parameters(d, dtype) if d.chance() else ()
    return d.node(*a, *b, bias, *result, alpha=d.maybe(0.5), transA=flips[0], transB=flips[1]).but(steps=1)


@draws("ConvInteger QLinearConv")
@draws("QLinearConv", MICROSOFT)
def integer_convolution(d):
    (x, weight, settings), dtype = convolution_shapes(d), d.pick(*BYTES)
    x, x_scale, x_zero = quantized(d, x, dtype)
    weight, scale, zero = quantized(d, weight, dtype)
    if d.op_type == "ConvInteger":
        return d.node(x, weight, d.maybe(x_zero), d.maybe(zero), **settings)
    if d.chance():
        scale, zero = parameters(d, dtype, weight.shape[:1])[0], np.full(weight.shape[:1], zero)
    if d.domain and d.chance():
        x, settings["channels_last"] = channels_last(x), 1
    bias = d.maybe(d.tensor(weight.shape[:1], np.dtype("int32"), 50))
    result = d.setting(1.5, F32), d.setting(9, dtype)
    return d.node(x, x_scale, x_zero, weight, scale, zero, *result, bias, **settings).but(steps=1)


@draws("QLinearAdd QLinearMul QLinearLeakyRelu QLinearSigmoid", MICROSOFT)
def quantized_elementwise(d):
    shape, dtype, inputs = d.shape(1, empty=0), d.pick(*BYTES), []
    for _ in range(2 if d.op_type in ("QLinearAdd", "QLinearMul") else 1):
        x, scale, zero = quantized(d, d.broadcastable(shape), dtype)
        inputs += [x, scale, d.maybe(zero)]
    scale, zero = parameters(d, dtype)
    zero = zero if len(inputs) == 3 else d.maybe(zero)  # without it, the kernels of one input end the process
    return d.node(*inputs, scale, zero, alpha=d.maybe(0.3) if "Leaky" in d.op_type else None).but(steps=1)


@draws("QLinearSoftmax", MICROSOFT)
def quantized_softmax(d):
    shape, dtype = d.shape(2, empty=0), d.pick(*BYTES)
    result = d.fixed(np.array(1 / 256, F32)), d.fixed(np.array(np.iinfo(dtype).min, dtype))
    return d.node(*quantized(d, shape, dtype), *result, axis=d.maybe(d.axis(len(shape))), opset=d.pick(11, 13)).but(
        steps=1
    )


@draws("QLinearAveragePool QLinearGlobalAveragePool", MICROSOFT)
def quantized_pool(d):
    (image, settings), dtype, is_last = pooling(d, 2, dilates=False), d.pick(*BYTES), d.count(0, 1)
    settings = {} if "Global" in d.op_type else settings | {"count_include_pad": d.flag()}
    inputs = quantized(d, [2, *image, 3] if is_last else [2, 3, *image], dtype)
    return d.node(*inputs, *parameters(d, dtype), channels_last=is_last, **settings).but(steps=1)


@draws("QLinearReduceMean", MICROSOFT)
def quantized_mean(d):
    inputs, result = quantized(d, [2, 3, 4], np.uint8), parameters(d, np.uint8)
    axes, keeps = d.axes(3), d.count(0, 1)
    mean = np.asarray(ask("DequantizeLinear", *inputs)[0].mean(tuple(axes), keepdims=bool(keeps)))
    return d.node(*inputs, *result, axes=axes, keepdims=keeps).but(
        expected=ask("QuantizeLinear", mean, *result), steps=1
    )


@draws("QLinearConcat QLinearWhere", MICROSOFT)
def quantized_choice(d):
    shape, dtype = d.shape(1, empty=0), d.pick(*BYTES)
    both, result = [*quantized(d, shape, dtype), *quantized(d, shape, dtype)], parameters(d, dtype)
    if d.op_type == "QLinearConcat":
        return d.node(*result, *both, axis=d.axis(len(shape))).but(steps=1)
    return d.node(d.tensor(d.broadcastable(shape), np.bool_), *both, *result).but(steps=1)


def octets(d, *shape):
    return d.fixed(d.between(shape, 0, 255, np.uint8))


@draws("MatMulNBits", MICROSOFT)
def narrow_product(d):
    dtype, bits, block, inner, columns = (
        d.dtype(),
        d.pick(2, 4, 4, 8),
        d.pick(16, 32),
        d.pick(16, 40, 96),
        d.count(1, 4),
    )
    blocks = -(-inner // block)
    scales = d.between(d.pick([columns, blocks], [columns * blocks]), 0.05, 0.2, dtype)
    zeros = d.maybe(octets(d, columns, -(-blocks * bits // 8)), d.between(scales.shape, 0, 3, dtype))
    groups = (
        d.pick(None, None, d.between([inner], 0, blocks - 1, np.int32)) if inner % block == 0 and bits == 4 else None
    )
    if zeros is not None and zeros.dtype == np.uint8:  # beside groups, onnxruntime drops packed zero points
        groups = None
    inputs = octets(d, columns, blocks, block * bits // 8), scales, zeros, groups, d.maybe(d.tensor([columns], dtype))
    x = d.tensor([*d.shape(1, 2, empty=0), inner], dtype)
    return d.node(x, *inputs, K=inner, N=columns, bits=bits, block_size=block, accuracy_level=d.maybe(0, 1))


@draws("MatMulBnb4", MICROSOFT)
def code_book_product(d):
    inner, columns, flip = d.pick(7, 16, 40), d.count(1, 5), d.flag()
    x = d.tensor([*d.shape(1, 2, empty=0), columns if flip == 0 else inner])
    inputs = octets(d, -(-inner * columns // 2)), d.between([-(-inner * columns // 16)], 0.5, 2, F32)
    settings = {"K": inner, "N": columns, "block_size": 16, "quant_type": d.count(0, 1)}
    case = d.node(x, *inputs, transB=flip, **settings)
    if flip == 0:  # the kernel for the CPU reads beyond its weights then
        case.expected = [x @ ask(d.op_type, np.eye(inner, dtype=F32), *inputs, domain=MICROSOFT, **settings)[0].T]
    return case


@draws("GatherBlockQuantized", MICROSOFT)
def gather_blocks(d):
    dtype, shape = d.pick(np.uint8, *NARROW), d.counts(d.count(2, 3), 2, 4)
    bits, axis, blocked = (d.pick(2, 4, 8), 0, -1) if dtype is np.uint8 else (4, d.axis(len(shape)), d.axis(len(shape)))
    shape[blocked] = d.pick(16, 40, 48)
    blocks = resized(shape, blocked, -(-shape[blocked] // 16))
    if dtype is np.uint8:
        table, zeros = (octets(d, *sizes[:-1], -(-sizes[-1] * bits // 8)) for sizes in (shape, blocks))
    else:
        table, zeros = (d.tensor(sizes, np.dtype(dtype), 3) for sizes in (shape, blocks))
    index, scales = indices(d, d.shape(0, 2), shape[axis] + 1), d.static(d.between(blocks, 0.5, 2, d.dtype()))
    return d.node(
        table, index, scales, d.maybe(zeros), bits=bits, block_size=16, gather_axis=axis, quantize_axis=blocked
    )
