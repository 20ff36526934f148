"""Calls for the type rules of ops that OpInfo does not sample, or samples too narrowly."""

import functools

import torch
import torch.ao.quantization.fx._decomposed  # registers the quantized_decomposed ops

# Ops that cannot be called here through `torch.ops`, and a function that gives the same types.
STAND_INS = {"aten.cuda": torch.clone, "aten.tensor": torch.tensor, "aten.as_tensor.list": torch.as_tensor}
STAND_INS |= {
    "torchopt.rescale": lambda x, multiplier, shift, zero, new_zero, dtype: (x * multiplier * shift).to(dtype),
    "torchopt.scaled_product": lambda a, b, shift: (a * b).int(),
    "torchopt.headroom": lambda x, is_squared: x.int(),
    "torchopt.table": lambda x, values: values[x.long()],
    "torchopt.integer_product": lambda a, b, *_: a.int() @ b.int(),
    "torchopt.integer_convolution": lambda x, w, b, *rest: torch.convolution(x.int(), w.int(), b, *rest[:6]),
    "torchopt.channels_last_integer_convolution": lambda x, w, *rest: STAND_INS["torchopt.integer_convolution"](
        x.movedim(-1, 1), w.movedim(-1, 1), *rest
    ).movedim(1, -1),
    "torchopt.integer_bilinear": lambda x, sizes, *_: torch.nn.functional.interpolate(x.float(), sizes).int(),
}


def calls(name, dtype):
    """A list of (args, kwargs). PyTorch may reject some for this dtype."""
    table = _table(dtype)
    found = table.get(name.removeprefix("aten."), [])
    return [(args[:-1], args[-1]) if args and isinstance(args[-1], dict) else (args, {}) for args in found]


@functools.cache
def _table(dtype):
    def t(*shape):
        return torch.ones(shape, dtype=dtype)

    table = {}
    for family in (_elementwise, _movement, _creation, _layers, _gradients, _quantized, _integers):
        for names, *samples in family(t):
            for name in names.split():
                table.setdefault(name, []).extend(samples)
    return table


def _ints(*shape, dtype=torch.int64):
    return torch.zeros(shape, dtype=dtype)


def _elementwise(t):
    others = [torch.ones(shape, dtype=d) for shape in [(), (3,)] for d in (torch.int8, torch.int64, torch.float64)]
    pairs = [(x, other) for x in (t(2, 1), t()) for other in [*others, t(3), torch.ones(3).half()]]
    numbers = [(x, number) for x in (t(2, 3), t()) for number in (2, 2.5)]
    yield "absolute fix negative special_expm1 conj _neg_view _cast_Float _cast_Long prim.abs prims.sqrt", (t(2, 3),)
    yield (
        "__and__.Tensor __or__.Tensor __xor__.Tensor __lshift__.Tensor __rshift__.Tensor add.Tensor div.Tensor atan2 "
        "pow.Tensor_Tensor maximum ldexp.Tensor copysign.Tensor floor_divide xlogy.Tensor clamp_min.Tensor "
        "clip.Tensor clamp.Tensor to.other type_as mse_loss l1_loss",
        *pairs,
    )
    yield "where.self", *[(t(3).bool(), *pair) for pair in pairs]
    yield (
        "__and__.Scalar __or__.Scalar __xor__.Scalar __lshift__.Scalar __rshift__.Scalar bitwise_and.Scalar "
        "bitwise_or.Scalar bitwise_xor.Scalar bitwise_left_shift.Tensor_Scalar bitwise_right_shift.Tensor_Scalar "
        "clamp clamp_max clamp_min float_power.Tensor_Scalar floor_divide.Scalar fmod.Scalar true_divide.Scalar "
        "xlogy.Scalar_Other add.Scalar rsub.Scalar pow.Tensor_Scalar remainder.Scalar norm.Scalar",
        *numbers,
    )
    yield "pow.Scalar float_power.Scalar remainder.Scalar_Tensor xlogy.Scalar_Self", *[pair[::-1] for pair in numbers]
    yield "div.Scalar_mode", *[(*pair, {"rounding_mode": mode}) for pair in numbers for mode in (None, "floor")]
    yield "where.ScalarOther", *[(t(3).bool(), *pair) for pair in numbers]
    yield "where.Scalar", (t(3).bool(), 1, 2), (t(3).bool(), 1, 2.5)
    yield "hardtanh threshold", (t(3), 0.0, 2.0)
    yield "addcmul addcdiv lerp.Tensor", (t(2, 1), t(3), t())
    yield "to.prim_Device", (t(2), None, torch.float64), (t(2), None, None)
    yield "prims.convert_element_type", (t(2), torch.float8_e4m3fn)
    yield "ScalarImplicit", (t(),)


def _movement(t):
    x, index = t(2, 3, 4), _ints(5)
    yield "cpu cuda detach_copy lift_fresh_copy zero adjoint _shape_as_tensor prim.data prims.view_of", (x,)
    yield "_reshape_alias _reshape_alias_copy", (x, [6, 4], [4, 1])
    yield "_reshape_copy resize", (x, [6, 4])
    yield "view.dtype view_copy.dtype", *[(t(2, 8), d) for d in (torch.int8, torch.int32, torch.float64)]
    yield "view_as_complex_copy", (t(3, 2),)
    yield "view_as_real_copy", (t(3).to(torch.complex64),)
    yield "moveaxis.int swapaxes swapdims select_copy.int prims.collapse prims.collapse_view", (x, 0, 1), (x, 1, 2)
    yield "moveaxis.intlist", (x, [0, 1], [2, 0])
    yield "slice_copy.Tensor slice.Tensor", (x, 1, -2, None), (x, 2, 1, 99, 2), (x, 2, 3, 1), (x, 2, -1, -3)
    yield "slice_scatter", (x, t(2, 3, 2), 2, 1, None, 2)
    yield "squeeze_copy.dims prims.squeeze prims.rev", (t(1, 3, 1), [0, 2])
    yield "prims.transpose", (x, [2, 0, 1])
    yield "prims.split_dim", (x, 2, 2)
    yield "prims.broadcast_in_dim", (t(3), [2, 3, 4], [1])
    yield "prims.sum prims.prod prims.amax prims.amin", (x, [1])
    yield "prims.var", (x, [1], 1.0)
    yield "frobenius_norm.dim", (x, [1, 2], True)
    yield "norm.ScalarOpt_dim_dtype", (x, 2, [1], False, {"dtype": torch.float64})
    yield "concat concatenate cat", ([x, t(0), x.double()], 1)
    yield "row_stack", ([t(3), t(2, 3)],)
    yield "copy", (x, torch.ones(4))
    yield "fill.Tensor", (x, torch.ones(()))
    yield "index.Tensor index.Tensor_hacked_twin _unsafe_index.Tensor", (x, [_ints(2, 1), index])
    yield "index.Tensor", (x, [index, None, index]), (x, [None, index, index]), (x, [None, t(3, 4).bool()])
    yield (
        "index_put.hacked_twin _index_put_impl _unsafe_index_put _unsafe_index_put.hacked_twin",
        (x, [index], t(1, 3, 4)),
    )
    yield "scatter.value_reduce", (x, 0, _ints(1, 2, 2), 2, {"reduce": "add"})
    yield "det slogdet", (t(2, 3, 3),)
    yield "ger", (t(2), t(3))
    yield "linalg_matmul", (x, t(4))
    yield "einsum", ("ij,k->ik", [t(2, 3), t(4)]), ("...j,jk", [x, t(4, 5)]), ("ii", [t(3, 3)])


def _creation(t):
    x, typed = t(2, 3), {"dtype": t().dtype}
    yield "tensor.bool as_tensor.bool prim.NumToTensor.bool", (True,)
    yield "tensor.int as_tensor.int prim.NumToTensor.Scalar randperm", (3,)
    yield "tensor.float as_tensor.float prim.NumToTensor.Scalar", (2.5,)
    yield "tensor as_tensor.list", ([1, 2],), ([[1.5], [2.5]],), ([1, 2], typed)
    yield "bartlett_window blackman_window hamming_window hann_window", (5,), (5, typed)
    yield "bartlett_window.periodic blackman_window.periodic hamming_window.periodic hann_window.periodic", (5, False)
    yield "exponential normal_functional rand_like random uniform", (x,)
    yield "bernoulli.Tensor", (x, x)
    yield "bernoulli.p", (x, 0.5)
    yield "random.from", (x, 0, 2)
    yield "random.to", (x, 2)
    yield "rand.generator randn.generator", ([2, 3], {"generator": None})
    yield "arange.start_step", (0.5, 4.2, 1.1, typed), (7, -3, -4, typed), (0, 1, 0.1), (-0.5, 3.5, 1, typed)
    yield "prims.iota", (4, {"start": 1, "step": 2, "device": torch.device("cpu"), "requires_grad": False, **typed})
    yield "tril_indices triu_indices", *[(3, columns, offset) for columns in (2, 5) for offset in range(-4, 7)]


def _layers(t):
    image, channels = t(2, 4, 6, 7), t(4)
    settings = ([2, 1], [1, 0], [1, 2])
    for transposed in (False, True):
        arguments = (image, t(4, 2, 3, 3), None, *settings, transposed, [0, 0], 2, False, False, False)
        yield "_convolution.deprecated", arguments
        yield "_convolution", (*arguments, False)
    yield "conv_tbc", (t(5, 2, 3), t(2, 3, 4), channels, 1)
    yield "col2im", (t(2, 8, 12), [4, 5], [2, 2], [1, 1], [0, 0], [1, 1])
    yield "_upsample_bicubic2d_aa _upsample_lanczos2d_aa", (image, [3, 9], False)
    yield "_upsample_bicubic2d_aa.vec _upsample_lanczos2d_aa.vec", (image, None, False, [1.7, 0.6])
    yield "__interpolate.size_list_scale_list", (image, None, [1.7, 0.6]), (image, [3, 4], None)
    yield "_native_batch_norm_legit_no_training", (image, None, None, channels, channels, 0.1, 1e-5)
    yield "native_layer_norm", (image, [7], torch.ones(7), None, 1e-5)
    yield "_weight_norm_interface", (t(4, 3), t(4, 1), 0)
    yield "native_dropout", (image, 0.5, True)
    yield "rrelu_with_noise_functional", (image, image)
    yield "_embedding_bag embedding_bag", *[(t(5, 3), _ints(6), _ints(2), False, mode) for mode in range(3)]
    yield "_int_mm", (_ints(2, 3, dtype=torch.int8), _ints(3, 4, dtype=torch.int8))
    eights, one = torch.ones(16, 32).to(torch.float8_e4m3fn), torch.ones(())
    yield "_scaled_mm", (eights, eights.t(), one, one), (eights, eights.t(), one, one, None, None, torch.bfloat16)
    yield "_scaled_mm_v2", (eights, eights.t(), [one], [0], [0], [one], [0], [0], None, torch.float32)
    for name, gates in {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}.items():
        state = [t(2, 2, 4)] * 2 if name == "lstm" else t(2, 2, 4)
        rest = (state, [t(gates * 4, 3), t(gates * 4, 4)] * 2, False, 1, 0.0, False, True)
        yield f"{name}.input", (t(5, 2, 3), *rest, False), (t(2, 5, 3), *rest, True)
        yield f"{name}.data", (t(5, 3), torch.tensor([2, 2, 1]), *rest)
    attention = (t(12, 4), t(12), t(4, 4), channels, False, False, 1e-5)
    yield "_transformer_encoder_layer_fwd", (t(2, 3, 4), 4, 2, *attention, *[channels] * 4, *[t(4, 4), channels] * 2)


def _gradients(t):
    x, image, volume, channels = t(2, 3), t(2, 4, 6, 6), t(1, 2, 4, 4, 4), t(4)
    yield "gelu_backward sigmoid_backward tanh_backward", (x, x)
    yield "hardtanh_backward softplus_backward", (x, x, 1, 2)
    yield "threshold_backward mse_loss_backward", (x, x, x, 0), (x, x, 1)
    yield "leaky_relu_backward", (x, x, 0.1, False)
    yield "elu_backward", (x, 1, 1, 1, False, x)
    yield "log_sigmoid_backward binary_cross_entropy_backward", (x, x, x)
    yield "rrelu_with_noise_backward", (x, x, x, 0.1, 0.3, True, False)
    yield "_log_softmax_backward_data", (x, x, 1, x.dtype)
    yield "nll_loss_backward", (t(), x, _ints(2), None, 1, -100, t())
    yield "nll_loss2d_backward", (t(), image, _ints(2, 6, 6), None, 1, -100, t())
    yield "embedding_dense_backward", (x, _ints(2), 7, -1, False)
    yield "_adaptive_avg_pool2d_backward", (t(2, 4, 3, 3), image)
    yield "avg_pool2d_backward", (t(2, 4, 3, 3), image, [2], [2], [0], False, True, None)
    pooled = t(1, 2, 2, 2, 2)
    yield "_adaptive_avg_pool3d_backward", (pooled, volume)
    yield "avg_pool3d_backward", (pooled, volume, [2], [2], [0], False, True, None)
    yield "max_pool3d_with_indices_backward", (pooled, volume, [2], [2], [0], [1], False, _ints(*pooled.shape))
    yield "upsample_nearest2d_backward", (image, [6, 6], [2, 4, 3, 2])
    every = [True] * 3
    yield "convolution_backward", (t(2, 5, 4, 4), image, t(5, 4, 3, 3), [5], [1], [0], [1], False, [0], 1, every)
    yield "conv_tbc_backward", (t(6, 2, 4), t(5, 2, 3), t(2, 3, 4), channels, 1)
    yield "native_batch_norm_backward", (image, image, *[channels] * 5, True, 1e-5, every)
    yield "native_group_norm_backward", (image, image, t(2, 2), t(2, 2), channels, 2, 4, 36, 2, every)
    yield "native_layer_norm_backward", (x, x, [3], t(2, 1), t(2, 1), t(3), t(3), every)


def _integers(t):
    x, wide, image = (
        _ints(2, 4, dtype=torch.int8),
        _ints(3, 1, 4, dtype=torch.int32),
        _ints(2, 4, 5, 6, dtype=torch.int8),
    )
    yield "torchopt.rescale", (x, wide[0], x[:1], 1, 2, torch.int16)
    yield "torchopt.scaled_product", (wide, x.int(), 3)
    yield "torchopt.headroom", (wide, True)
    yield "torchopt.table", (x, _ints(256, dtype=torch.int16))
    yield "torchopt.integer_product", (wide.to(torch.int8), x.T, None, 1, 2)
    settings = [2, 1], [1, 0], [1, 1], False, [0, 0], 1
    yield "torchopt.integer_convolution", (image, image[:, :, :3, :3], wide[0, 0, :2], *settings, 1, 2)
    yield "torchopt.channels_last_integer_convolution", (image, image[:, :3, :3], wide[0, 0, :2], *settings, 1, 2)
    yield "torchopt.integer_bilinear", (image, [10, 12], [4, 4], [2, 2], [-1, -1])


def _quantized(t):
    x, scales, zeros, limits = t(2, 4), torch.ones(2), _ints(2, dtype=torch.int32), (-128, 127)
    stored, scale, zero = _ints(2, 4, dtype=torch.int8), scales[0], zeros[0]
    quantized = torch._make_per_tensor_quantized_tensor(stored, 0.5, 1)
    yield "dequantize.self dequantize.tensor int_repr relu", (quantized,)
    yield "_make_per_tensor_quantized_tensor", (x, 0.5, 1), (stored, 0.5, 1)
    yield "_make_per_channel_quantized_tensor", (stored, scales.double(), zeros.long(), 0)
    yield "quantize_per_tensor", (x, 0.5, 1, torch.quint8)
    yield "quantize_per_tensor.tensor_qparams", (x, scale, zero, torch.qint8)
    yield "quantize_per_channel", (x, scales, zeros, 0, torch.qint32)
    yield "fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine_cachemask", (x, 0.5, 1, *limits)
    yield "fake_quantize_per_tensor_affine.tensor_qparams", (x, scale, zero, *limits)
    yield "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams", (x, scale, zero, zero.long(), *limits)
    yield "fake_quantize_per_channel_affine fake_quantize_per_channel_affine_cachemask", (x, scales, zeros, 0, *limits)
    for verb, source in {"quantize": x, "dequantize": stored}.items():
        name = f"quantized_decomposed.{verb}_per_"
        yield name + "tensor", (source, 0.5, 1, *limits, torch.int8)
        yield name + "tensor.tensor", (source, scale, zero, *limits, torch.int8)
        yield name + "channel", (source, scales, zeros, 0, *limits, torch.int8)
        groups = (source, torch.ones(2, 2), _ints(2, 2), *limits, torch.int8, 2)
        yield name + "channel_group", groups if verb == "quantize" else (*groups, torch.float16)
