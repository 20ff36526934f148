"""Operands for the tensor and layer ops that OpInfo does not sample, and edge cases of those that it does."""

import math

import torch
import torch.ao.quantization.fx._decomposed  # registers the quantized_decomposed ops

from torchopt._core.facts.records import index
from torchopt._core.facts.schemas import REQUIRED, find_schema

_random = torch.Generator().manual_seed(0)


def t(*shape):
    return torch.randn(shape, generator=_random)


def ints(high, *shape, low=0, dtype=torch.int64):
    return torch.randint(low, high, shape, generator=_random, dtype=dtype)


def _creation():
    x = t(2, 3, 4)
    yield (
        "_cast_Byte _cast_Char _cast_Double _cast_Float _cast_Half _cast_Int _cast_Long _cast_Short _lazy_clone cpu "
        "data detach_copy lift lift_fresh_copy zero _shape_as_tensor as_tensor prims.clone prims.view_of",
        (x.abs() * 9,),
    )
    yield "tensor.int as_tensor.int", (2**40,)
    yield "tensor.float as_tensor.float", (0.1,)
    yield "tensor.bool as_tensor.bool", (True,)
    yield "_dim_arange", (x, 1)
    yield "copy", (x, ints(5, 3, 1)), (ints(5, 3), t(3) * 9)
    yield "fill.Tensor", (x, ints(9))
    yield "to.other", (x, ints(2))
    yield "prims.convert_element_type", (x, torch.float16)
    for window in ("hann", "hamming", "blackman", "bartlett", "kaiser"):
        yield f"{window}_window", (0,), (1,), (8,)
        yield f"{window}_window.periodic", (7, False)
    yield "hamming_window.periodic_alpha_beta", (6, True, 0.3, 0.2)
    yield "hamming_window.periodic_alpha kaiser_window.beta", (6, False, 0.3)
    yield "tril_indices triu_indices", (4, 3, 0), (3, 5, -1), (3, 4, 2), (2, 2, 5), (0, 3, 0), (3, 0, 0)
    yield "linspace", (3, 9, 1), (-4.5, 7, 6)


def _movement():
    x = t(2, 3, 4)
    yield "_reshape_alias _reshape_alias_copy", (x, [6, 4], [4, 1])
    yield "_reshape_copy resize prims.reshape", (x, [6, 4])
    yield "resize", (x, [5, 2])
    yield "resize_as", (x, t(3, 3))
    yield "concat concatenate _stack prims.cat", ([x, x], 1)
    yield "row_stack meshgrid", ([t(3), t(3)],)
    yield "swapaxes swapdims moveaxis.int select_copy.int prims.collapse prims.collapse_view", (x, 1, 2)
    yield "moveaxis.intlist", (x, [0, -1], [2, 1])
    yield "prims.split_dim", (x, 2, 2)
    yield "prims.squeeze squeeze_copy.dims", (t(1, 3, 1), [0, 2])
    yield "prims.broadcast_in_dim", (t(3, 1), [2, 3, 5, 4], [1, 3])
    yield "prims.rev prims.transpose", (x, [2, 0, 1])
    yield "adjoint mH", (x,), (torch.complex(x, x + 1),)
    yield "slice_copy.Tensor", (x, 2, 1, None, 2)
    yield "view_copy.dtype", (x, torch.int32)
    yield "native_channel_shuffle", (t(2, 6, 2, 2), 3)
    yield "repeat", (t(2, 1, 3), [2, 1, 3, 2]), (t(), [2]), (t(2), [0])
    yield "repeat_interleave.Tensor", (torch.tensor([0, 2, 0, 0, 3, 0]),)
    yield "roll", (x, [-7, 3, 2], [2, 1, 2])
    yield "select_backward", (t(2, 4), [2, 3, 4], 1, -1)
    yield "slice_backward", (t(2, 2), [2, 5], 1, 1, 5, 2)
    yield "diagonal_backward", (t(3, 2), [2, 3, 4], 1, 0, 2)
    yield "diagonal_scatter", (t(3, 4), t(0), -5, 0, 1), (t(5, 2), t(2), -2, 0, 1)
    yield "unfold_backward", (t(3, 2, 3), [7, 2], 0, 3, 2)
    yield "pad_sequence", ([t(2, 3), t(4, 3)], True, 1.5, "left"), ([t(2), t(1)],)
    yield (
        "pad",
        *[(x, amounts, mode) for amounts in ([2, -1], [0, 1, 2, 1]) for mode in ("reflect", "replicate", "circular")],
    )
    yield "_pad_enum", *[(x, [1, 2], mode) for mode in range(4)]
    yield "reflection_pad2d_backward replication_pad2d_backward", (t(2, 5, 6), x, [3, -1, 1, 1])
    yield (
        "col2im",
        (t(2, 12, 9), [4, 5], [2, 3], [1, 2], [1, 1], [2, 1]),
        (t(4, 4), [3, 3], [2, 2], [1, 1], [0, 0], [1, 1]),
    )


def _indexing():
    x, mask = t(2, 3, 4), torch.tensor([[True, False, True], [False, False, True]])
    rows, columns = torch.tensor([[1], [-2]]), torch.tensor([0, -1, 2])
    picks = [[mask], [None, t(3, 4) > 0], [mask, columns], [rows, None, columns], [None, rows, columns]]
    picks += [[mask & False], [torch.tensor([False, True]), columns], [torch.tensor(1), None, torch.tensor(-1)]]
    yield "index.Tensor", *[(x, indices) for indices in picks]
    for indices in picks:
        sizes = torch.ops.aten.index(x, indices).shape
        yield "index_put", (x, indices, t(*sizes), False), (x, indices, t(*sizes), True), (x, indices, t(), False)
    yield "index_put _index_put_impl _unsafe_index_put", (x, [torch.tensor([1, 1, 0])], t(4), True)
    yield "index.Tensor_hacked_twin _unsafe_index.Tensor", (x, [rows, columns])
    yield "index_put.hacked_twin", (x, [rows, columns], t(3, 1), True)
    yield "masked_fill.Scalar", (ints(5, 2, 3), mask, 2.5), (~mask, mask, 2), (x[..., 0].half(), mask, -math.inf)
    yield "nonzero_numpy where", (mask,), (torch.tensor(2.0),)
    yield "one_hot", (ints(4, 2, 3), 5), (ints(4, 6), -1)
    edges = t(700).sort().values
    values = torch.cat([t(9) * 3, edges[::233], t(1) * math.nan])
    yield "searchsorted.Tensor", (edges, values), (edges[::50].clone(), values)
    yield "bucketize.Scalar", (0.25, edges)
    yield "searchsorted.Scalar", (torch.arange(4), 1.5)
    table, indices, offsets = t(5, 3), torch.tensor([4, 1, 1, 0, 2, 4]), torch.tensor([0, 2, 2, 6])
    for mode in range(3):
        yield (
            "_embedding_bag embedding_bag",
            *[(table, indices, offsets, False, mode, False, None, last) for last in (False, True)],
        )
        yield "embedding_bag.padding_idx", (table, indices, offsets, False, mode, False, None, False, -1)
    yield "embedding_dense_backward", (t(6, 3), indices, 5, 1, True), (t(2, 3, 2), indices.view(2, 3), 5, -1, False)
    yield "embedding_renorm", (table, indices[:3], 1.0, 2.0)


def _products():
    yield "_int_mm", (ints(127, 3, 8, low=-128, dtype=torch.int8), ints(127, 8, 2, low=-128, dtype=torch.int8))
    a, b = t(16, 16).to(torch.float8_e4m3fn), t(16, 16).to(torch.float8_e4m3fn).t()
    yield "_scaled_mm", (a, b, t(), t(), None, None, torch.float32), (a, b, t(1), t(1), t(16).half(), None, torch.half)
    yield "_addmm_activation", (t(4), t(2, 3), t(3, 4))
    yield "_weight_int8pack_mm", (t(2, 32), ints(9, 4, 32, dtype=torch.int8), t(4))
    yield "chain_matmul", ([t(2, 3), t(3, 4), t(4, 2)],)
    yield "_grouped_mm", (t(6, 4), t(3, 4, 8), torch.tensor([2, 2, 6], dtype=torch.int32)), (t(3, 4, 4), t(3, 4, 8))
    yield "ger", (t(2), t(3))
    equations = {
        "bhqd,bhkd->bhqk": [(2, 3, 4, 5), (2, 1, 6, 5)], "iij,jk,kl": [(2, 2, 3), (3, 4), (4, 2)],
        "...ij,...j->i...": [(2, 1, 3, 4), (5, 4)], "ij,ij->": [(2, 3), (2, 1)], "a...,Z": [(2, 3), (4,)],
    }  # fmt: skip
    yield "einsum", *[(equation, [t(*shape) for shape in shapes]) for equation, shapes in equations.items()]
    image, kernel = t(2, 4, 7, 6), t(6, 2, 3, 2)
    yield "_convolution.deprecated", (image, kernel, t(6), [2], [1], [1], False, [0], 2, False, False, False)
    for weight, transposed, groups in ((kernel, False, 2), (t(3, 4, 2, 3), False, 1), (t(4, 3, 3, 2), True, 2)):
        settings = [2, 3], [1, 0], [1, 2], transposed, [1, 0] if transposed else [0, 0], groups
        grad = t(*torch.convolution(image, weight, None, *settings).shape)
        yield "convolution_backward", (grad, image, weight, [grad.size(1)], *settings, [True] * 3)
    yield "conv_tbc", (t(5, 2, 3), t(2, 3, 4), t(4), 1)
    yield "conv_tbc_backward", (t(6, 2, 4), t(5, 2, 3), t(2, 3, 4), t(4), 1)


def _windows():
    image, volume = t(2, 2, 7, 6), t(1, 2, 4, 5, 3)
    awkward = ints(2, 1, 6, 7).log()  # ties, and windows of nothing but -inf
    awkward[0, 2, 2:4] = math.nan
    yield "max_pool2d_with_indices", (awkward, [2, 3], [2, 1], [1, 1], [2, 1], True), (awkward, [2], [], [1])
    yield "adaptive_max_pool2d", (awkward, [4, 3]), (awkward, [1, 7])
    for x, rank in ((image, 2), (volume, 3)):
        window = [3] * rank, [2] * rank, [1] * rank
        for settings in ((True, True, None), (True, False, None), (False, True, 5)):
            pooled = getattr(torch.ops.aten, f"avg_pool{rank}d")(x, *window, *settings)
            yield f"avg_pool{rank}d", (x, *window, *settings)
            yield f"avg_pool{rank}d_backward", (t(*pooled.shape), x, *window, *settings)
        pooled, places = getattr(torch.ops.aten, f"max_pool{rank}d_with_indices")(x, *window)
        yield f"max_pool{rank}d_with_indices_backward", (pooled, x, *window, [1] * rank, False, places)
        yield f"adaptive_max_pool{rank}d_backward", (pooled, x, places)
        yield f"_adaptive_avg_pool{rank}d_backward", (pooled, x)
    for size, factors in (
        ([3, 11], (None, None)),
        ([11, 4], (1.7, 0.7)),
        ([14, 24], (2.0, 4.0)),
        ([1, 6], (None, None)),
    ):
        grad = t(2, 2, *size)
        for name in ("upsample_nearest2d", "_upsample_nearest_exact2d"):
            yield name, (image, size, *factors)
            yield f"{name}_backward", (grad, size, image.shape, *factors)
        for name in (
            "upsample_bilinear2d",
            "upsample_bicubic2d",
            *(f"_upsample_{k}2d_aa" for k in ("bilinear", "bicubic", "lanczos")),
        ):
            align = size[0] == 3
            yield (
                name,
                (image, size, align, *factors),
                (ints(256, 1, 2, 7, 6, dtype=torch.uint8), size, align, *factors),
            )
            yield f"{name}_backward", (grad, size, image.shape, align, *factors)
    for mode in ("nearest", "bilinear", "bicubic", "area"):
        yield "__interpolate.size_list_scale_list", (image, [4, 9], None, mode)
        yield (
            "__interpolate.scale_list",
            *[(image, None, [1.5, 0.7], mode, None, again) for again in (None, True, False)],
        )
    yield "__interpolate", (volume, 3, None, "trilinear", True), (image[0], None, 2.0, "linear")
    yield "affine_grid_generator", (t(2, 2, 3), [2, 1, 4, 1], False), (t(1, 3, 4), [1, 1, 2, 3, 4], True)
    yield "grid_sampler", *[(image, t(2, 3, 4, 2) * 2, m, p, bool((m + p) % 2)) for m in range(3) for p in range(3)]


def _layers():
    x, parameters, running = t(3, 4, 5), (t(4), t(4)), (t(4), t(4).abs())
    yield (
        "_native_batch_norm_legit_no_training _batch_norm_no_update _batch_norm_with_update_functional",
        (x, *parameters, *running, 0.1, 1e-5),
    )
    yield (
        "_native_batch_norm_legit_functional",
        *[(x, *parameters, *running, flag, 0.1, 1e-5) for flag in (False, True)],
    )
    yield "layer_norm", (x + 100, [5]), (x.half(), [5], t(5), t(5))
    yield "_weight_norm _weight_norm_interface", (x, t(3, 1, 1), 0), (x, t(1, 1, 5), 2)
    every = [True] * 3
    yield "native_layer_norm_backward", (t(3, 4, 5), x, [5], t(3, 4, 1), t(3, 4, 1), t(5), t(5), every)
    yield "native_group_norm_backward", (t(3, 4, 5), x, t(3, 2), t(3, 2), t(4), 3, 4, 5, 2, every)
    yield (
        "native_batch_norm_backward",
        *[(t(3, 4, 5), x, t(4), *running, *parameters, flag, 1e-5, every) for flag in (False, True)],
    )
    yield "_log_softmax_backward_data", (t(3, 4, 5), x, 1, torch.float32)
    yield "special_softmax special_log_softmax", (x * 100, 1)
    yield "native_dropout", (x, 0.5, False), (x, 1.0, True)
    hidden = torch.tensor([[True, False, True], [False, False, False]])
    query, key = t(2, 4, 2, 8), t(2, 2, 3, 8)
    yield "scaled_dot_product_attention", (query[:, :2], key, key, hidden), (query[:, :2], key, key, hidden.log())
    projections = t(12, 4), t(12), t(4, 4), t(4)
    tokens, padding = t(2, 3, 4), torch.tensor([[False, False, True], [False, False, False]])
    for mask, kind in ((None, None), (padding, 1), (t(3, 3).fill_diagonal_(-1) > 0, 0)):
        yield "_native_multi_head_attention", (tokens, tokens, tokens, 4, 2, *projections, mask, True, kind == 1, kind)
        rest = t(4), t(4), t(4), t(4), t(6, 4), t(6), t(4, 6), t(4), mask, kind
        yield "_transformer_encoder_layer_fwd", (tokens, 4, 2, *projections, kind == 1, kind == 0, 1e-5, *rest)
    for name, gates in {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}.items():

        def state(*shape, name=name):
            return [t(*shape), t(*shape)] if name == "lstm" else t(*shape)

        def weights(width, gates=gates):
            return [t(2 * gates, width), t(2 * gates, 2), t(2 * gates), t(2 * gates)]

        yield f"{name}_cell", (t(3, 5), state(3, 2), *weights(5))
        stacked = weights(5) + weights(5) + weights(4) + weights(4)
        yield f"{name}.input", (x, state(4, 3, 2), stacked, True, 2, 0.5, False, True, True)
    yield "lstm.input", (x, [t(1, 4, 2), t(1, 4, 3)], [t(12, 5), t(12, 2), t(2, 3)], False, 1, 0.0, False, False, False)


def _other_spellings():
    x, cpu, n = t(2, 3, 4), torch.device("cpu"), torch.tensor([1, 1, 0])
    settings = [2, 1], [1, 0], [1, 1], False, [0, 0], 2
    yield "convolution_overrideable", (t(2, 4, 7, 6), t(6, 2, 3, 2), t(6), *settings)
    yield "_convolution", (t(2, 4, 7, 6), t(6, 2, 3, 2), t(6), *settings, False, False, False, False)
    yield "_efficientzerotensor", ([2, 3],)
    made = {"dtype": torch.int32, "device": cpu, "requires_grad": False}
    yield "prims.empty_strided", ([2, 3], [3, 1], made)
    yield "prims.empty_permuted", ([2, 3], [1, 0], made)
    yield "prims.full", ([2, 3], 7, made)
    yield "prims.full_like", (x, 7, made)
    yield "prims.iota", (5, {"start": 3, "step": -2, **made})
    yield "prims.fill", (x, 1.5)
    yield "tensor as_tensor.list", ([[1, 2], [3, 2**40]],), ([0.1, -1.5],), ([[True], [False]],), ([[], []],)
    yield "prim.NumToTensor.bool", (True,)
    yield "cuda pin_memory prim.data numpy_T.a mT.a mH.a", (x,)
    yield "matrix_H.a", (x[0],)
    yield "prims.copy_strided", (x, [1, 2, 6])
    yield "prims.device_put", (x, cpu)
    yield "to.prim_dtype", (x * 9, torch.int32)
    yield "to.prim_Device", (x * 9, cpu, torch.int32)
    yield "prims.view_of_dtype", (x, torch.int32)
    yield "prims.as_strided_scatter", (t(9), t(2, 2), [2, 2], [3, 1], 1)
    yield "_unsafe_index.Tensor_hacked_twin", (x, [n, n])
    yield "_unsafe_index_put.hacked_twin", (x, [n], t(4), True)
    yield "scatter.value_reduce", (x, 0, n.view(3, 1, 1), 2.5, {"reduce": "add"})
    yield "_upsample_bicubic2d_aa.vec _upsample_lanczos2d_aa.vec", (t(1, 2, 7, 6), [3, 8], False, None)
    yield "__interpolate.size_list", (t(1, 2, 7, 6), [4, 9], None, "bilinear")
    yield "_grid_sampler_2d_cpu_fallback", (t(2, 2, 7, 6), t(2, 3, 4, 2), 0, 1, False)
    yield "_linalg_eigvals", (t(3, 3),)
    for rank, linear in ((1, "linear"), (3, "trilinear")):
        source, size = t(1, 2, *[4, 3, 5][:rank]), [6, 2, 5][:rank]
        resized = t(1, 2, *size), size, source.shape
        yield f"upsample_nearest{rank}d_backward _upsample_nearest_exact{rank}d_backward", resized
        yield f"upsample_{linear}{rank}d_backward", (*resized, False)
        padded = t(1, 2, *(each + 3 for each in source.shape[2:]))
        yield f"reflection_pad{rank}d_backward replication_pad{rank}d_backward", (padded, source, [1, 2] * rank)
    for rank in (2, 3):
        source, window = t(1, 2, *[5] * rank), ([2] * rank, [3] * rank)
        pooled, places = getattr(torch.ops.aten, f"fractional_max_pool{rank}d")(
            source, *window, t(1, 2, rank).sigmoid()
        )
        yield f"fractional_max_pool{rank}d_backward", (pooled, source, *window, places)
    bounds = torch.tensor(-20), torch.tensor(30), torch.int8
    parameters = torch.tensor(0.1), torch.tensor(3), *bounds
    yield "quantized_decomposed.quantize_per_tensor.tensor2", (x, *parameters)
    yield "quantized_decomposed.dequantize_per_tensor.tensor2", (ints(30, 4, dtype=torch.int8), *parameters)


def _quantization():
    x, scales, zeros, limits = t(2, 4) * 9, t(2).abs() / 4, ints(9, 2, dtype=torch.int32), (-20, 30)
    levels, scale, zero = ints(127, 2, 4, low=-128, dtype=torch.int8), scales[0], zeros[0]
    yield "fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine_cachemask", (x, 0.3, 1, *limits)
    yield "fake_quantize_per_tensor_affine.tensor_qparams", (x, scales[:1], zeros[:1], *limits)
    yield (
        "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
        *[(x, scale, zero, torch.tensor(on), *limits) for on in (0, 1)],
    )
    yield (
        "fake_quantize_per_channel_affine fake_quantize_per_channel_affine_cachemask "
        "quantized_decomposed.fake_quant_per_channel",
        (x, scales, zeros, 0, *limits),
    )
    for verb, source in {"quantize": x, "dequantize": levels}.items():
        name, kind = f"quantized_decomposed.{verb}_per_", (*limits, torch.int8)
        wide = (torch.float32,) if verb == "dequantize" else ()
        yield name + "tensor", (source, 0.3, 1, *kind)
        yield name + "tensor.tensor", (source, scale, zero, *kind)
        yield name + "channel", (source, scales, zeros, 0, *kind)
        yield name + "token", (source, scales.view(2, 1), zeros.view(2, 1), *kind, *wide)
        yield name + "channel_group", (source, t(2, 2).abs(), ints(9, 2, 2), *kind, 2, *wide)


def _observers():
    x, name = t(3, 4) + 0.5, "quantized_decomposed."
    yield f"{name}choose_qparams.tensor {name}choose_qparams_symmetric.tensor", (x, -128, 127, 1e-4, torch.int8)
    yield f"{name}choose_qparams_per_token {name}_choose_qparams_per_token_asymmetric_impl", (x, torch.int8)
    yield name + "choose_qparams_per_token_asymmetric", (x, torch.int8)
    on, off = torch.tensor([1]), torch.tensor([0])
    for count, symmetric, flags in (
        (1, False, (on, on)),
        (3, True, (on, on)),
        (1, False, (off, on)),
        (1, False, (on, off)),
    ):
        state = -t(count).abs(), t(count).abs(), torch.ones(count), torch.zeros(count, dtype=torch.int32)
        yield "_fused_moving_avg_obs_fq_helper_functional", (x, *flags, *state, 0.1, -128, 127, 0, count > 1, symmetric)
    packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(ints(16, 80, 64, dtype=torch.int32), 1)
    yield "_weight_int4pack_mm_for_cpu", (t(2, 64), packed, 32, t(2, 80, 2) / 8)


def _lists():
    """Operands that are inside the domain of every `_foreach` op, by the types in its schema."""

    def tensors():
        return [t(3, 3).sigmoid(), t(2, 2).sigmoid()]

    for name in (name for name in index() if name.startswith("aten._foreach_")):
        one_tensor = torch.tensor([0.5, 2.0]) if "addc" in name else torch.tensor(0.5)
        makers = {"Tensor[]": tensors, "Scalar": lambda: 0.5, "Scalar[]": lambda: [0.5, 2], "Tensor": one_tensor.clone}
        required = [parameter for parameter in find_schema(name).parameters if parameter.default is REQUIRED]
        yield name.removeprefix("aten."), tuple(makers[parameter.type]() for parameter in required)


def _packed_sequences():
    counts, data = torch.tensor([3, 2, 2, 1]), t(8, 2)
    yield "_pack_padded_sequence", (t(3, 5, 2), torch.tensor([4, 3, 1]), True)
    yield "_pad_packed_sequence", (data, counts, True, -1.0, 6), (data, counts, False, 0.0, -1)
    for name, gates in {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}.items():
        hidden, weights = [t(2, 3, 4), t(2, 3, 4)], [t(4 * gates, width) for width in (2, 4, 2, 4)]
        yield name + ".data", (data, counts, hidden if gates == 4 else hidden[0], weights, False, 1, 0.0, False, True)


def _segment_gradients():
    nan = float("nan")
    ties_and_zeros = torch.tensor([[2.0, 2, -1, 0, 3, 0, 0, 5], [-1, 4, -1, nan, 0, 2, 1, 2]]).t().contiguous()
    grad = torch.tensor([[1.0, -2], [3, 4], [-5, 6], [7, 8]])
    for reduction in ("sum", "mean", "prod", "max", "min"):
        for options in (
            {"lengths": torch.tensor([3, 0, 2, 3]), "initial": 1.5},
            {"offsets": torch.tensor([1, 3, 3, 5, 7])},
        ):
            result = torch.segment_reduce(ties_and_zeros, reduction, **options)
            yield "_segment_reduce_backward", (grad, result, ties_and_zeros, reduction, options)


def _backward():
    for rank, modes in ((2, 3), (3, 2)):
        operands = t(2, 2, *[3] * rank), t(2, 2, *range(4, 4 + rank)), t(2, *[3] * rank, rank)
        for mode, padding in ((mode, padding) for mode in range(modes) for padding in range(3)):
            yield f"grid_sampler_{rank}d_backward", (*operands, mode, padding, bool((mode + padding) % 2), [True, True])
    x, labels = t(3, 4), torch.tensor([[1, 1, -1, 0], [3, 0, 2, -1], [-1, 0, 0, 0]])
    yield "multi_margin_loss_backward", (t(), x, ints(4, 3), 2, 0.7, t(4), 1), (t(3), x, ints(4, 3), 1, 1.0, None, 0)
    flags = torch.ops.aten.multilabel_margin_loss_forward(x, labels, 1)[1]
    yield "multilabel_margin_loss_backward", (t(), x, labels, 1, flags), (t(3), x, labels, 0, flags)
    yield "_pdist_backward", *[(t(3), x, p, torch.pdist(x, p)) for p in (0.0, 0.5, 1.0, 2.0, float("inf"))]
    points = t(2, 5, 4)
    yield "_cdist_backward", *[(t(2, 5, 3), points, x, p, torch.cdist(points, x, p)) for p in (1.0, 3.0)]
    yield "_euclidean_dist", (t(2, 5, 3), t(2, 4, 3))
    yield "_cdist_backward", (t(0, 5, 3), t(1, 5, 4), t(0, 3, 4), 3.0, t(0, 5, 3))
    yield "masked_scatter_backward", (x, labels > 0, [2, 5]), (x, labels[0] > 0, [6]), (x, labels > 9, [0])
    yield from _segment_gradients()
    for padding in (-1, 2):
        bags = torch.tensor([0, 2, 1, 2, 2]), torch.tensor([0, 2, 2]), torch.tensor([0, 0, 2, 2, 2])
        yield "_embedding_bag_per_sample_weights_backward", (x, t(3, 4), *bags, 0, padding)
    for mode in range(3):
        bags, table = (torch.tensor([0, 2, 1, 2, 2]), torch.tensor([0, 2, 2])), t(3, 4).requires_grad_()
        notes = torch.ops.aten._embedding_bag(table, *bags, False, mode, False, None, False, 1)[1:]
        yield "_embedding_bag_backward", (x, *bags, *notes, 3, False, mode, False, None, 1)
    for causal, mask in ((True, None), (False, t(5, 5))):
        operands = t(1, 2, 5, 4), t(1, 2, 5, 4), t(1, 2, 5, 4)
        results = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(*operands, 0.0, causal, attn_mask=mask)
        call = (t(1, 2, 5, 4), *operands, *results, 0.0, causal, {"attn_mask": mask})
        yield "_scaled_dot_product_flash_attention_for_cpu_backward", call


SAMPLES = {}
for _family in (
    _creation,
    _movement,
    _indexing,
    _products,
    _windows,
    _layers,
    _quantization,
    _observers,
    _lists,
    _packed_sequences,
    _backward,
    _other_spellings,
):
    for _names, *_samples in _family():
        for _name in _names.split():
            _full = _name if _name.startswith(("prim.", "prims.", "quantized_decomposed.")) else "aten." + _name
            SAMPLES.setdefault(_full, []).extend(
                (call[:-1], call[-1]) if isinstance(call[-1], dict) else (call, {}) for call in _samples
            )
