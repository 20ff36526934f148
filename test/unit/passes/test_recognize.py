"""Each rule of `torch-recognize`: what it finds gives the source's results, and what only looks alike is left."""

import collections
import math

import pytest
import torch
from models_under_test import assert_matches
from torch.nn import functional as F

import torchopt
from torchopt._debug.runnable import runnable
from torchopt.api import Module

ATTENTION = "scaled_dot_product_attention"
ALL = [f"aten.{name}" for name in (ATTENTION, "layer_norm", "rms_norm", "group_norm", "gelu", "silu", "softmax")]
ALL += ["aten.linear", "torchopt.rotary_embedding"]
LOWEST = torch.finfo(torch.float32).min
torch.manual_seed(0)
X, W, B = torch.randn(2, 6, 8), torch.randn(8), torch.randn(8)
MATRIX = torch.randn(8, 8)
Q, K, V = torch.randn(2, 4, 5, 8), torch.randn(2, 4, 7, 8), torch.randn(2, 4, 7, 3)
SHOWN = torch.rand(2, 1, 5, 7) < 0.6
SHOWN[0, 0, 1] = False  # a row that shows no key


def recognized(model, *inputs, legal=ALL, **options):
    module = torchopt.compile(model, inputs, backend_legal_ops=legal, **options)
    assert_matches(runnable(module.operation), model, *inputs)
    return [op for op in Module(module).walk() if op.name.startswith(("torch.aten.", "torch.torchopt."))]


def kinds(ops):
    return collections.Counter(op.family.partition(".")[2] for op in ops)


def rms(x, dim=-1):
    return x * torch.rsqrt(x.pow(2).mean(dim, keepdim=True) + 1e-6)


def standardized(x, dim=-1):
    centered = x - x.mean(dim, keepdim=True)
    return centered / torch.sqrt((centered**2).mean(dim, keepdim=True) + 1e-5)


def turned(x):
    return torch.cat([-x[..., 4:], x[..., :4]], -1)


def softmax(x, dim, other):
    powers = (x - x.max(dim, keepdim=True).values).exp()
    return powers / powers.sum(other, keepdim=True)


WHOLE = {
    "gelu": [
        lambda x: x * 0.5 * (1.0 + torch.erf(x / math.sqrt(2.0))),
        lambda x: 0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0)))),
        lambda x: x * (0.5 * (torch.tanh(x * 0.79788456 * (1 + 0.044715 * x * x)) + 1)),
    ],
    "silu": [lambda x: x.sigmoid() * x, lambda x: x / (torch.exp(-x) + 1), F.silu],
    "softmax": [lambda x: softmax(x, 1, -2), lambda x: torch._softmax(x, 2, False)],
    "rms_norm": [
        lambda x: W * rms(x),
        lambda x: x * torch.pow(x.square().mean((1, 2), keepdim=True) + 1e-6, -0.5),
        lambda x: x / ((x * x).sum(-1, keepdim=True) / 8 + 0.1).sqrt() * W,
    ],
    "layer_norm": [
        lambda x: standardized(x) * W + B,
        lambda x: (x - x.mean(-1, keepdim=True)) * (x.var(-1, unbiased=False, keepdim=True) + 1e-5).rsqrt(),
        lambda x: torch.native_layer_norm(x, [8], W, B, 1e-5)[0],
    ],
    "group_norm": [
        lambda x: standardized(x.view(2, 3, -1)).view(2, 6, 8) * W[:6, None] + B[:6, None],
        lambda x: torch.native_group_norm(x, W[:6], B[:6], 2, 6, 8, 2, 1e-5)[0],
    ],
    "linear": [lambda x: x @ X[0].T + B[:6], lambda x: torch.addmm(B, x[0], MATRIX)],
    "rotary_embedding": [
        lambda x: x * W + turned(x) * B,
        lambda x: x * W + torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2) * B,
        lambda x: torch.cat([x[..., :4] * W[:4] - x[..., 4:] * B[:4], x[..., 4:] * W[:4] + x[..., :4] * B[:4]], -1),
    ],
}
ARITHMETIC = {"add", "sub", "div", "sum", "exp", "erf", "tanh", "rsqrt", "sqrt", "neg", "matmul", "sigmoid"}


@pytest.mark.parametrize(("name", "model"), [(name, model) for name, models in WHOLE.items() for model in models])
def test_written_out_layers_become_one_op(name, model):
    found = kinds(recognized(model, X))
    assert found[name] == 1 and not ARITHMETIC & found.keys(), found


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x * 0.5 * (1.0 + torch.erf(x / 1.41)),
        lambda x: x * 0.6 * (1.0 + torch.erf(x / math.sqrt(2.0))),
        lambda x: x * 0.5 * (1.0 + torch.erf((x + 1) / math.sqrt(2.0))),
        lambda x: x * torch.sigmoid(1.702 * x),
        lambda x: (x * (gate := x.sigmoid()), gate),
        lambda x: x * x.sigmoid().half().float(),
        lambda x: (x * 60).exp() / (x * 60).exp().sum(-1, keepdim=True),
        lambda x: softmax(x, 1, 2),
        lambda x: x * torch.rsqrt(x.pow(2).sum(-1, keepdim=True) / 7 + 1e-6),
        lambda x: x / (x.pow(2).mean(-1, keepdim=True).sqrt() + 1e-2),
        lambda x: (x - x.mean(-1, keepdim=True)) * (x.var(-1, keepdim=True) + 1e-5).rsqrt(),
        lambda x: x * W + torch.cat([-x[..., :4], x[..., 4:]], -1) * B,
        lambda x: x * W + turned(x + 1) * B,
        lambda x: x @ x.mT,
    ],
)
def test_what_only_looks_alike_is_left(model):
    assert not WHOLE.keys() & kinds(recognized(model, X)).keys()


def test_a_norm_takes_only_parameters_that_lie_along_its_axes():
    ops = recognized(lambda x: W[:6, None] * standardized(x, 1) + B, X)
    (norm,) = (op for op in ops if op.family == "aten.layer_norm")
    assert norm.normalized_shape == [6] and norm.weight is not None and norm.bias is None


def test_casts_around_a_layer_go():
    weight = W.bfloat16()
    assert kinds(recognized(lambda x: weight * rms(x.float()).to(x.dtype), X.bfloat16())) == {"rms_norm": 1}


def test_only_legal_ops_are_left():
    found = kinds(recognized(lambda q, k, v: rms((q @ k.mT).softmax(-1) * 2 @ v), Q, K, V, legal=[f"aten.{ATTENTION}"]))
    assert not {"softmax", "rms_norm", ATTENTION} & found.keys()


def grouped(x):
    return x[:, :2, None].expand(2, 2, 2, *x.shape[2:]).reshape(x.shape)


ATTENTIONS = {
    "plain": lambda q, k, v, _: (q @ k.mT / math.sqrt(8)).softmax(-1) @ v,
    "scaled queries": lambda q, k, v, _: ((q * 0.3) @ k.mT).softmax(3) @ v,
    "added mask": lambda q, k, v, m: (q @ k.mT * 0.3 + torch.where(m, 0, LOWEST)).softmax(-1) @ v,
    "infinite mask": lambda q, k, v, m: (q @ k.mT + torch.where(m, 0, -math.inf)).softmax(-1) @ v,
    "filled": lambda q, k, v, m: (q @ k.mT).masked_fill(~m, -math.inf).softmax(-1) @ v,
    "filled with a number": lambda q, k, v, m: (q @ k.mT).masked_fill(~m, -1e9).softmax(-1) @ v,
    "two masks": lambda q, k, v, m: ((torch.where(m, q @ k.mT, LOWEST) + W[:7]) * 0.5).softmax(-1) @ v,
    "guarded": lambda q, k, v, m: (
        (lambda p: torch.where(p.isnan(), 0, p))((q @ k.mT).masked_fill(~m, -math.inf).softmax(-1)) @ v
    ),
    "merged heads": lambda q, k, v, m: torch.bmm(
        (torch.baddbmm(W[:7], q.flatten(0, 1), k.flatten(0, 1).mT, alpha=0.3).view(2, 4, 5, 7) + m * 2.0)
        .softmax(-1)
        .flatten(0, 1),
        v.flatten(0, 1),
    ),
    "matrices": lambda q, k, v, _: (q[0, 0] @ k[0, 0].T).softmax(1) @ v[0, 0],
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention(name):
    found = kinds(recognized(ATTENTIONS[name], Q, K, V, SHOWN))
    assert found[ATTENTION] == 1 and not {"matmul", "bmm", "softmax"} & found.keys(), found


@pytest.mark.parametrize(
    ("model", "operand"),
    [
        (lambda q, k, v: (q @ grouped(k).mT).softmax(-1) @ grouped(v), "enable_gqa"),
        (lambda q, k, v: (q @ k[:, :1].mT).softmax(-1) @ v[:, :1], "enable_gqa"),
        (
            lambda q, k, v: (q @ k.mT).masked_fill(torch.ones(5, 7).triu(1).bool(), -math.inf).softmax(-1) @ v,
            "is_causal",
        ),
    ],
)
def test_attention_states_what_it_can(model, operand):
    (op,) = (op for op in recognized(model, Q, K, V) if op.family == f"aten.{ATTENTION}")
    assert getattr(op, operand) is True and op.attn_mask is None


@pytest.mark.parametrize(
    "model",
    [
        lambda q, k, v, _: (q @ k.mT).softmax(-2) @ v,
        lambda q, k, v, _: (q @ k.mT).tanh().softmax(-1) @ v,
        lambda q, k, v, _: (q @ k.mT * -1).softmax(-1) @ v,
        lambda q, k, v, m: (q @ k.mT).masked_fill(m, -3).softmax(-1) @ v,
        lambda q, k, v, _: (q @ k.mT).view(2, 4, 7, 5).softmax(-1).view(2, 4, 5, 7) @ v,
        lambda q, k, v, _: ((weights := (q @ k.mT).softmax(-1)) @ v, weights),
        lambda q, k, v, _: (q @ k.mT).half().float().softmax(-1) @ v,
    ],
)
def test_what_is_not_attention_is_left(model):
    assert ATTENTION not in kinds(recognized(model, Q, K, V, SHOWN))


def layers(q, k, v, shown):
    q = F.group_norm(F.rms_norm(F.layer_norm(q, [8], W.to(q), B.to(q)), [8], W.to(q)), 2, W[:4].to(q), B[:4].to(q))
    k, v = k[:, :2], F.silu(v[:, :2])
    masked = F.scaled_dot_product_attention(q, k, v, shown, enable_gqa=True)
    return masked, F.scaled_dot_product_attention(q + 1, k, v, is_causal=True, enable_gqa=True)


@pytest.mark.parametrize(("dtype", "dynamic"), [(torch.float32, False), (torch.float32, True), (torch.bfloat16, False)])
def test_our_own_decompositions_are_found_again(dtype, dynamic):
    inputs = Q.to(dtype), K.to(dtype), V.to(dtype), SHOWN
    free = torch.export.Dim.DYNAMIC
    shapes = [{0: free, 2: free}] * 3 + [{0: free, 2: free, 3: free}] if dynamic else None
    module = torchopt.compile(layers, inputs, dynamic_shapes=shapes)
    torchopt.run_pipeline_with_repro_report(module, "builtin.module(torch-recognize)")
    assert_matches(module, layers, *inputs)
    ops = Module(module).walk()
    found = kinds(ops)
    assert [found[name] for name in (ATTENTION, "layer_norm", "rms_norm", "group_norm", "silu")] == [2, 1, 1, 1, 1]
    assert all(op.enable_gqa for op in ops if op.family == f"aten.{ATTENTION}")
    assert [op.is_causal for op in ops if op.family == f"aten.{ATTENTION}"] == [False, True]
    assert not {"sum", "exp", "mul"} & {
        op.family[5:] for op in ops if op.results and op.results[0].type.kind == "tensor"
    }
