"""The pipelines that the options of `torchopt.compile` stand for."""

from __future__ import annotations

import enum
import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from torchopt._core.passes.declarations import Pass, Pipeline
from torchopt._core.passes.options import options_text, value_text
from torchopt._core.passes.syntax import Element, parse_pipeline, quote, unquote

_OP_NAME = re.compile(r"[\w.]+")
_OPTION_NAME = re.compile(r"[\w-]+")
Step = str | Pass | Pipeline


class OutputType(enum.Enum):
    """How far `compile` lowers a model."""

    RAW = "raw"
    TORCH = "torch"
    LINALG_ON_TENSORS = "linalg-on-tensors"
    TOSA = "tosa"
    STABLEHLO = "stablehlo"

    @classmethod
    def get(cls, spec: str | OutputType) -> OutputType:
        """The member for a name in any case, with dashes or underscores."""
        for member in cls:
            if spec is member or str(spec).lower().replace("_", "-") == member.value:
                return member
        raise ValueError(f"output_type must be one of {', '.join(member.value for member in cls)}, not {spec!r}")


class Middle(NamedTuple):
    """What happens between the frontend and the backend. These passes see composites."""

    passes: Sequence[Step] = ()
    optimize: bool = False
    precision: Sequence[str] = ()
    accelerator: str | None = None

    def steps(self, legal: list[str]) -> list[str]:
        passes = list(filter(None, map(_step_text, self.passes)))
        if not (passes or self.optimize or self.precision or self.accelerator):
            return []
        steps = ["torch-recognize", *passes] if passes or not self.optimize else []
        steps += ["torch-optimize-pipeline{composites=true}"] if self.optimize else []
        steps += self.precision
        if self.accelerator:  # what the accelerator lacks stays whole on the host
            return [*steps, step_text("torch-partition-pipeline", {"accelerator": self.accelerator, "frontend": False})]
        steps.append(step_text("torch-decompose", {"composites": "only", "legal-ops": legal or None}))
        return [*steps, "torch-fold-constants", "torch-simplify"] if self.optimize else steps


class Stages(NamedTuple):
    """All but the frontend's name, which depends on how the model is captured."""

    output: str
    frontend_options: str
    middle: tuple[str, ...]
    backend: str

    def until(self, name: str) -> Stages:
        """What comes before the pass with this name."""
        middle = tuple(itertools.takewhile(lambda step: not step.startswith(name), self.middle))
        return Stages("torch", self.frontend_options, middle, "")

    def behind(self, name: str) -> tuple[str, ...]:
        """The passes on Torch IR that follow the one with this name."""
        return self.middle[len(self.until(name).middle) + 1 :]

    def after(self, frontend: str) -> dict[str, str]:
        """The pipeline text that leads to each form."""
        if self.output == "raw":
            return {}
        stages = {"torch": ",".join([str(Element(frontend, self.frontend_options)), *self.middle])}
        return stages | ({self.output: self.backend} if self.backend else {})


def output_name(spec: str | OutputType) -> str:
    """The value of an `OutputType`, or a plugin's target."""
    from torchopt._backends.backend import plugin_backends

    return spec if isinstance(spec, str) and spec in plugin_backends() else OutputType.get(spec).value


def backend_step(output_type: str | OutputType, options: Mapping[str, Any]) -> str:
    """The pipeline that follows backend form, or "" if none does."""
    from torchopt._backends.backend import plugin_backends

    output = output_name(output_type)
    if output in ("raw", "torch"):
        if options:
            raise ValueError(f"backend options need a backend as the output type, not {output}")
        return ""
    kind = plugin_backends().get(output)
    return step_text(kind.name if kind else f"torch-backend-to-{output}-backend-pipeline", options)


def plan_stages(
    output: str, legal: list[str], return_mutated_inputs: bool, middle: Middle, backend_options: Mapping[str, Any]
) -> Stages:
    """Raises ValueError for a wrong name or option now, since capturing the model may take long."""
    from torchopt._driver.plan.planner import make_plan

    steps, backend = middle.steps(legal), backend_step(output, backend_options)
    if steps and output == "raw":
        raise ValueError("`optimize`, `precision`, `accelerator` and `passes` need an output type other than raw")
    if steps or backend_options:
        make_plan(",".join(filter(None, [*steps, backend])))
    options = {
        "backend-legal-ops": legal,
        "return-mutated-inputs": return_mutated_inputs,
        "keep-composites": bool(steps),
    }
    return Stages(
        output, _options_text({name: value or None for name, value in options.items()}), tuple(steps), backend
    )


def step_text(name: str, options: Mapping[str, Any]) -> str:
    return str(Element(name, _options_text(options)))


def legal_op_names(backend_legal_ops: Iterable[str] | None) -> list[str]:
    if isinstance(backend_legal_ops, str):
        raise TypeError("backend_legal_ops must be a list of op names, not one string")
    names = list(backend_legal_ops or ())
    for name in names:
        if not isinstance(name, str) or not _OP_NAME.fullmatch(name):
            raise ValueError(f"{name!r} in backend_legal_ops is not an op name such as 'aten.linear'")
    return names


def custom_op_names(backend_options: Mapping[str, Any]) -> list[str]:
    """The frontend must keep these for the backend to see them."""
    names = backend_options.get("custom_ops") or backend_options.get("custom-ops") or ()
    return legal_op_names(names.split(",") if isinstance(names, str) else names)


def _step_text(step: Step) -> str:
    if isinstance(step, Pass | Pipeline) and hasattr(step, "name"):
        return str(Element(step.name, options_text(step)))
    if not isinstance(step, str):
        raise TypeError(f"each of `passes` must be pipeline text or an instance of a named pass, not {step!r:.80}")
    elements = parse_pipeline(step)
    if len(elements) == 1 and elements[0].name == "builtin.module":
        elements = elements[0].children or ()
    return ",".join(map(str, elements))


def _options_text(options: Mapping[str, Any]) -> str:
    pairs = []
    for key, value in options.items():
        if not isinstance(key, str) or not _OPTION_NAME.fullmatch(key):
            raise ValueError(f"{key!r} is not the name of an option")
        if value is None:
            continue
        if isinstance(value, list | tuple | set | frozenset):
            value = [_checked_text(key, item) for item in value]
        elif not isinstance(value, bool):
            value = _checked_text(key, value)
        pairs.append(f"{key.replace('_', '-')}={value_text(value)}")
    return " ".join(pairs)


def _checked_text(key: str, value: Any) -> str:
    if not isinstance(value, str | int | float | os.PathLike):
        raise TypeError(f"the option `{key}` must be a string, a number, a bool or a list, not {value!r:.80}")
    text = str(value)
    if text.count("{") != text.count("}") or unquote(quote(text)) != text:
        raise ValueError(f"the option `{key}` has unbalanced braces: {text!r}")
    return text
