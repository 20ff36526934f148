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


class Stages(NamedTuple):
    """All but the frontend's name, which depends on how the model is captured."""

    output: OutputType
    frontend_options: str
    middle: tuple[str, ...]
    backend: str

    def until(self, name: str) -> Stages:
        """What comes before the pass with this name."""
        middle = tuple(itertools.takewhile(lambda step: not step.startswith(name), self.middle))
        return Stages(OutputType.TORCH, self.frontend_options, middle, "")

    def after(self, frontend: str) -> dict[OutputType, str]:
        """The pipeline text that leads to each form."""
        if self.output is OutputType.RAW:
            return {}
        stages = {OutputType.TORCH: ",".join([str(Element(frontend, self.frontend_options)), *self.middle])}
        return stages | ({self.output: self.backend} if self.backend else {})


def plan_stages(
    output: OutputType,
    frontend_options: Mapping[str, Any],
    passes: Sequence[Step],
    optimize: bool,
    backend_options: Mapping[str, Any],
    later: Sequence[str] = (),
) -> Stages:
    """`later` has the steps that follow the optimizer.

    Raises ValueError for a wrong name or option now, since capturing the model may take long.
    """
    from torchopt._driver.plan.planner import make_plan

    middle = _middle(
        list(filter(None, map(_step_text, passes))), optimize, later, frontend_options["backend-legal-ops"]
    )
    frontend_options = {**frontend_options, "keep-composites": bool(middle) or None}
    if middle and output is OutputType.RAW:
        raise ValueError("`optimize`, `precision` and `passes` work on backend form, so the output type cannot be raw")
    backend = ""
    if output not in (OutputType.RAW, OutputType.TORCH):
        backend = str(Element(f"torch-backend-to-{output.value}-backend-pipeline", _options_text(backend_options)))
    elif backend_options:
        raise ValueError(f"backend options need a backend as the output type, not {output.value}")
    if middle or backend_options:
        make_plan(",".join(filter(None, [*middle, backend])))
    return Stages(output, _options_text(frontend_options), middle, backend)


def _middle(passes: list[str], optimize: bool, later: Sequence[str], legal: list[str] | None) -> tuple[str, ...]:
    """These passes see composites, which are taken apart afterwards."""
    if not (passes or optimize or later):
        return ()
    steps = ["torch-recognize", *passes] if passes or not optimize else []
    if optimize:
        steps.append("torch-optimize-pipeline{composites=true}")
    steps += [*later, step_text("torch-decompose", {"composites": "only", "legal-ops": legal})]
    return (*steps, "torch-fold-constants", "torch-simplify") if optimize else tuple(steps)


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
