"""Cases for recurrent layers and attention."""

import numpy as np
from onnx_draws import BYTES, F32, MICROSOFT, ask, draws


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
