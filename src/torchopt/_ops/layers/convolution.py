"""The forms of convolution, and its gradients, in terms of `aten.convolution`."""

from __future__ import annotations

from typing import Any

from torchopt._ops.common.numeric import sum_over
from torchopt._ops.rules import windows
from torchopt.api import Builder, Declined, Tensor, Trait, op
from torchopt.api.shapes import (
    Size,
    Sizes,
    merge_axes,
    narrow,
    pad_axes,
    per_axis,
    permute,
    split_axis,
    swap_axes,
)

Maybe = Tensor | None


@op("aten._convolution", "aten._convolution.deprecated", type_rule=windows.convolution, traits=Trait.KEEPS_FORMAT)
@op("aten.convolution_overrideable")
def convolve(
    aten: Builder,
    x: Tensor,
    weight: Tensor,
    bias: Maybe,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: Size,
    *_: Any,
) -> Tensor:
    stride, padding, dilation, output_padding = (
        per_axis(values, weight.rank - 2) for values in (stride, padding, dilation, output_padding or [0])
    )
    if x.dtype.is_complex:
        settings = stride, padding, dilation, transposed, output_padding, groups

        def real(a: Tensor, b: Tensor, offset: Maybe = None) -> Tensor:
            return convolve(aten, a, b, offset, *settings)

        offsets = (None, None) if bias is None else (bias.real(), bias.imag())
        a, b, c, d = x.real(), x.imag(), weight.real(), weight.imag()
        return aten.complex(real(a, c, offsets[0]) - real(b, d), real(a, d, offsets[1]) + real(b, c))
    batched = x if x.rank == weight.rank else x.unsqueeze(0)
    result = aten.op(
        "aten.convolution", batched, weight, bias, stride, padding, dilation, transposed, output_padding, groups
    )
    return result if batched is x else result.squeeze(0)


@op(
    "aten.conv1d",
    "aten.conv2d",
    "aten.conv3d",
    "aten.conv1d.padding",
    "aten.conv2d.padding",
    "aten.conv3d.padding",
    type_rule=windows.conv,
    traits=Trait.KEEPS_FORMAT,
)
@op("aten._convolution_mode")
def conv(
    aten: Builder, x: Tensor, weight: Tensor, bias: Maybe, stride: Sizes, padding: Any, dilation: Sizes, groups: Size
) -> Tensor:
    if padding == "valid":
        padding = [0]
    elif padding == "same":
        spans = [step * (size - 1) for step, size in zip(per_axis(dilation, weight.rank - 2), weight.sizes()[2:])]
        padding = [span // 2 for span in spans]
        x = pad_axes(x, {dim: (0, span % 2) for dim, span in enumerate(spans, x.rank - len(spans))})
    elif isinstance(padding, str):
        raise Declined(f"the padding `{padding}` is neither `valid` nor `same`")
    return convolve(aten, x, weight, bias, stride, padding, dilation, False, [0], groups)


@op(
    "aten.conv_transpose1d",
    "aten.conv_transpose2d.input",
    "aten.conv_transpose3d.input",
    type_rule=windows.conv_transpose,
    traits=Trait.KEEPS_FORMAT,
)
def conv_transpose(aten: Builder, x: Tensor, weight: Tensor, bias: Maybe, *operands: Any) -> Tensor:
    stride, padding, output_padding, groups, dilation = operands
    return convolve(aten, x, weight, bias, stride, padding, dilation, True, output_padding, groups)


@op("aten.conv_tbc", type_rule=windows.conv_tbc)
def conv_time_major(aten: Builder, x: Tensor, weight: Tensor, bias: Tensor, padding: Size) -> Tensor:
    result = conv(aten, permute(x, [1, 2, 0]), swap_axes(weight, 0, 2), bias, [1], [padding], [1], 1)
    return permute(result, [2, 0, 1])


@op("aten.convolution_backward", type_rule=windows.convolution_backward)
def convolution_backward(aten: Builder, grad: Tensor, x: Tensor, weight: Tensor, *operands: Any) -> tuple[Maybe, ...]:
    _bias_sizes, stride, padding, dilation, transposed, _output_padding, groups, wanted = operands
    stride, padding, dilation = (per_axis(values, weight.rank - 2) for values in (stride, padding, dilation))
    spatial = range(2, x.rank)

    def cropped(result: Tensor, like: Tensor) -> Tensor:
        for dim in spatial:
            result = narrow(result, dim, 0, like.size(dim))
        return result

    def of_input() -> Tensor:
        if transposed:
            return cropped(conv(aten, grad, weight, None, stride, padding, dilation, groups), x)
        unread = [
            (x.size(dim) + 2 * pad - gap * (weight.size(dim) - 1) - 1) % step
            for dim, step, pad, gap in zip(spatial, stride, padding, dilation)
        ]
        return convolve(aten, grad, weight, None, stride, padding, dilation, True, unread, groups)

    def of_weight() -> Tensor:
        # The batch becomes the channels that are summed over, and stride and dilation change places.
        image, kernel = (grad, x) if transposed else (x, grad)
        if groups == 1:
            image = swap_axes(image, 0, 1)
        else:
            image = merge_axes(swap_axes(split_axis(image, 1, [groups, weight.size(1)]), 0, 2), 1, 2)
        result = conv(aten, image, swap_axes(kernel, 0, 1), None, dilation, padding, stride, groups)
        return cropped(swap_axes(result, 0, 1), weight)

    gradients = (of_input, of_weight, lambda: sum_over(grad, [0, *spatial]))
    return tuple(build() if needed else None for build, needed in zip(gradients, wanted))


@op("aten.conv_tbc_backward", type_rule=windows.conv_tbc_backward)
def conv_time_major_backward(
    aten: Builder, grad: Tensor, x: Tensor, weight: Tensor, _bias: Tensor, padding: Size
) -> tuple[Tensor, Tensor, Tensor]:
    tensors = permute(grad, [1, 2, 0]), permute(x, [1, 2, 0]), swap_axes(weight, 0, 2)
    found: Any = convolution_backward(aten, *tensors, None, [1], [padding], [1], False, [0], 1, [True] * 3)
    return permute(found[0], [2, 0, 1]), swap_axes(found[1], 0, 2), found[2]
