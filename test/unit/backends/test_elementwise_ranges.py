"""Each elementwise function over tiny, huge, negative and non-finite values, on each real consumer."""

import math

import pytest
import torch
from consumers import CONSUMERS
from harness import BACKENDS

import torchopt
from torchopt._runtime.interpreter.isolation import isolated

UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh erf erfc exp exp2 expm1 floor frac log log10 log1p log2
logit neg reciprocal relu round rsqrt sigmoid sign sin sinh sqrt square tan tanh trunc""".split()
BINARY = "atan2 div fmod hypot logaddexp maximum minimum pow".split()
ON = CONSUMERS | {"stablehlo-on-iree": CONSUMERS["iree"]._replace(target="stablehlo")}


def values(dtype, sizes):
    positive = torch.tensor([*sizes, math.inf], dtype=dtype)
    return torch.cat([positive, -positive, torch.tensor([math.nan], dtype=dtype)])


def operands(dtype):
    """No operand is subnormal, since IREE and XLA take those for zero."""
    reach = 37 if dtype is torch.float32 else 300
    x = values(dtype, [0, *(10.0**power for power in torch.linspace(-reach, reach, 75).tolist())])
    x = torch.cat([x, values(dtype, [0.3, 0.5, 0.999, 1, 1.001, 1.5, math.pi, 7, 30, 88, 1e4, 3703500])])
    few = values(dtype, [0, 1e-12, 0.5, 1, 2, 2.5, 3, 30, 300, 1e12])
    return x, few.repeat(len(few)), few.repeat_interleave(len(few))


def every_function(x, a, b):
    return [getattr(torch, name)(x) for name in UNARY] + [getattr(torch, name)(a, b) for name in BINARY]


def results_on(consumer, model, inputs):
    options = dict(pair.split("=") for pair in consumer.options.split())
    module = torchopt.compile(model, inputs, BACKENDS[consumer.target], backend_options=options)
    if consumer.name == "xla":  # in a process of its own, since XLA's threads and our forks do not mix
        return isolated(lambda: consumer.run(str(module), inputs), 120)
    return consumer.run(str(module), inputs)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("consumer", "dtype"),
    [
        *((name, torch.float32) for name in ("iree", "xla", "tosa-1.0", "stablehlo-on-iree")),
        *(
            pytest.param(name, torch.float64, marks=pytest.mark.thorough)
            for name in ("iree", "xla", "stablehlo-on-iree")
        ),
    ],
)
def test_every_function_is_right_on_its_whole_range(consumer, dtype):
    inputs = operands(dtype)
    results, wrong = results_on(ON[consumer], every_function, inputs), []
    tolerance = 1e-4 if dtype is torch.float32 else 1e-9
    for name, got, wanted in zip(UNARY + BINARY, results, every_function(*inputs), strict=True):
        # TOSA bounds only the absolute error of its tanh.
        floor = 1e-7 if (consumer, name) == ("tosa-1.0", "tanh") else torch.finfo(dtype).tiny
        close = torch.isclose(got, wanted, rtol=tolerance, atol=floor, equal_nan=True)
        for at in (~close).nonzero()[:3, 0]:
            given = [x[at].item() for x in (inputs[:1] if name in UNARY else inputs[1:])]
            wrong.append(f"{name}{given} is {got[at]}, not {wanted[at]}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("consumer", ["iree", "stablehlo-on-iree"])
def test_whole_powers_and_roundings_are_exact_on_iree(consumer):
    def model(base, exponent, x):
        return base**exponent, x - x.bfloat16().float()

    inputs = torch.tensor([2.0, 10, -3, 2, 0.5]), torch.tensor([3.0, 6, 5, 100, -20]), torch.tensor([1001.0])
    torch.testing.assert_close(results_on(ON[consumer], model, inputs), list(model(*inputs)), rtol=0, atol=0)
