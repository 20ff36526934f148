"""Cases for convolutions, poolings, resizing and detection."""

import numpy as np
from onnx_draws import BYTES, F16, F32, FLOATS, MICROSOFT, ask, draws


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
