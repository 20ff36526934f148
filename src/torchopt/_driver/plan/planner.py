"""Turns pipeline text into the checked list of passes that the runner runs."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from torchopt._core.passes import registry
from torchopt._core.passes.declarations import Pass, Pipeline
from torchopt._core.passes.options import configure, options_text
from torchopt._core.passes.syntax import MAX_DEPTH, Element, PipelineError, nearest_match, parse_pipeline
from torchopt._driver.plan import library
from torchopt._driver.request import Job

MODULE = "builtin.module"
FUNCTION = "func.func"
_OLD_ANCHORS = {"func": FUNCTION, "builtin.func": FUNCTION, "module": MODULE}
_RETIRED = {
    "torch-refine-types": "torch-reify-dtype-calculations,inline,func.func(torch-simplify-dtype-calculations,cse,"
    "torch-simplify-dtype-calculations,torch-drop-abstract-interp-calculations)",
    "torch-verify-invariants-before-backend-lowering": "torch-verify-backend-contract-no-decompositions",
}


class Nest:
    """One `op-name(...)` of a pipeline. The passes inside it share this object."""

    def __init__(self, anchor: str) -> None:
        self.anchor = anchor


class Scheduled(NamedTuple):
    """One pass, or one named pipeline before its expansion."""

    name: str
    options: str
    nests: tuple[Nest, ...]
    origin: str = "library"
    instance: Pass | None = None  # None for a pass of the library
    verified: bool = True  # False inside our named pipelines, which are verified at their end

    @property
    def anchors(self) -> tuple[str, ...]:
        return tuple(nest.anchor for nest in self.nests)

    @property
    def element(self) -> Element:
        return Element(self.name, self.options)

    @property
    def text(self) -> str:
        """Pipeline text that runs this pass alone, to be put inside the anchor."""
        return str(_tree([self], 0)[0])


class Plan(NamedTuple):
    anchor: str
    passes: tuple[Scheduled, ...]
    written: tuple[Scheduled, ...]  # what the user asked for: named pipelines are not expanded
    warnings: tuple[str, ...]

    @property
    def text(self) -> str:
        """The pipeline as it was asked for, with its anchor and all nesting spelt out."""
        return str(Element(self.anchor, "", _tree(self.written, 0)))

    @property
    def expansion(self) -> Element:
        return Element(self.anchor, "", _tree(self.passes, 0))

    @property
    def has_our_passes(self) -> bool:
        return any(item.instance for item in self.passes)

    def part(self, start: int, stop: int) -> str:
        """The pipeline text of some of the passes."""
        return str(Element(self.anchor, "", _tree(self.passes[start:stop], 0)))


def make_plan(pipeline: str, *, upstream: bool = False, root: str = MODULE) -> Plan:
    """Raises `PipelineError`. Text without an anchor runs on `root`, and its passes are nested as they need."""
    elements = parse_pipeline(pipeline)
    only = elements[0] if len(elements) == 1 else Element("")
    anchor = _OLD_ANCHORS.get(only.name, only.name)
    anchored = only.children is not None and anchor in (root, MODULE, "any")
    planner = _Planner(anchor if anchored else root, upstream)
    planner.add_all(only.children or () if anchored else elements, (), not anchored, ())
    return Plan(planner.anchor, tuple(planner.passes), tuple(planner.written), tuple(planner.warnings))


def _tree(passes: Sequence[Scheduled], depth: int) -> tuple[Element, ...]:
    elements: list[Element] = []
    for nest, group in groupby(passes, lambda item: item.nests[depth] if len(item.nests) > depth else None):
        if nest is None:
            elements += [item.element for item in group]
        else:
            elements.append(Element(nest.anchor, "", _tree(list(group), depth + 1)))
    return tuple(elements)


class _Planner:
    """`owners` are the named pipelines being expanded, outermost first, each with its origin."""

    def __init__(self, anchor: str, upstream: bool) -> None:
        self.anchor = anchor
        self.upstream = upstream
        self.passes: list[Scheduled] = []
        self.written: list[Scheduled] = []
        self.warnings: list[str] = []

    def add_all(
        self, elements: Sequence[Element], nests: tuple[Nest, ...], auto_nest: bool, owners: tuple[Scheduled, ...]
    ) -> None:
        for element in elements:
            if element.children is not None:
                nest = Nest(self.checked_anchor(element.name))
                self.add_all(element.children, (*nests, nest), auto_nest and not nests, owners)
            elif element.name in _RETIRED:
                replacement = _RETIRED[element.name]
                self.warnings.append(f"`{element.name}` no longer exists; `{replacement}` runs in its place")
                self.add_all(parse_pipeline(replacement), (), False, owners)
            elif kind := self.find(element.name):
                self.add_ours(configure(kind, element.options), nests, owners)
            else:
                self.add_library(element, nests, auto_nest, owners)

    def checked_anchor(self, name: str) -> str:
        anchor = _OLD_ANCHORS.get(name, name)
        if anchor not in (FUNCTION, MODULE, "any") and not library.is_op(anchor):
            hint = "; options go in braces" if library.knows(name) else nearest_match(name, [FUNCTION, MODULE])
            raise PipelineError(f"`{name}(...)` does not name an op to run passes on{hint}")
        return anchor

    def find(self, name: str) -> registry.Registered | None:
        """Our meaning of a name, or None where the library's holds."""
        if library.knows(name):
            return registry.find_pipeline(name) if name.endswith("-pipeline") and not self.upstream else None
        _load_installed_plugins()
        kind = registry.find_pass(name) or registry.find_pipeline(name)
        if kind is None:
            from torchopt._driver.plan.catalog import all_names

            raise UnknownPass(name, f"there is no pass or pipeline `{name}`{nearest_match(name, all_names())}")
        return kind

    def add_library(
        self, element: Element, nests: tuple[Nest, ...], auto_nest: bool, owners: tuple[Scheduled, ...]
    ) -> None:
        expansion = library.expand(element)
        if len(expansion) == 1 and expansion[0].name == element.name:
            nests = self.add_library_pass(expansion[0], nests, auto_nest, owners)
        else:
            owner = Scheduled(element.name, element.options, nests)
            self.add_expansion(expansion, nests, auto_nest, (*owners, owner))
        if not owners:
            self.written.append(Scheduled(element.name, element.options, nests))

    def add_expansion(
        self, elements: Sequence[Element], nests: tuple[Nest, ...], auto_nest: bool, owners: tuple[Scheduled, ...]
    ) -> None:
        for element in elements:
            if element.children is None:
                self.add_library_pass(element, nests, auto_nest, owners)
            else:
                self.add_expansion(element.children, (*nests, Nest(element.name)), auto_nest, owners)

    def add_library_pass(
        self, element: Element, nests: tuple[Nest, ...], auto_nest: bool, owners: tuple[Scheduled, ...]
    ) -> tuple[Nest, ...]:
        needed, here = library.restriction(element.name), nests[-1].anchor if nests else self.anchor
        if needed and here not in (needed, "any"):
            if not auto_nest or (nests and needed == MODULE):
                raise _wrongly_nested(element.name, needed, here, owners)
            nests = (*nests, Nest(needed))
        verified = all(owner.origin == "library" for owner in owners)
        self.passes.append(Scheduled(element.name, element.options, nests, verified=verified))
        return nests

    def add_ours(self, configured: Pass | Pipeline, nests: tuple[Nest, ...], owners: tuple[Scheduled, ...]) -> None:
        _load_installed_plugins()  # our passes use their type rules and decompositions
        item = Scheduled(configured.name, options_text(configured), nests, registry.origin_of(type(configured)))
        if not owners:
            self.written.append(item)
        per_function = isinstance(configured, Pass) and configured.per_function
        if nests and not (per_function and item.anchors in ((FUNCTION,), ("any",))):
            raise _wrongly_nested(item.name, MODULE, nests[-1].anchor, owners)
        if isinstance(configured, Pass):
            self.passes.append(item._replace(instance=configured))
            return
        if len(owners) > MAX_DEPTH:
            raise PipelineError(f"the pipeline `{item.name}` contains itself")
        for step in _steps_of(configured):
            if isinstance(step, str):
                self.add_all(parse_pipeline(step), (), True, (*owners, item))
            else:
                self.add_ours(step, (), (*owners, item))
        if self.passes and not owners:
            self.passes[-1] = self.passes[-1]._replace(verified=True)


def _load_installed_plugins() -> None:
    from torchopt._driver.plan.plugins import load_installed_plugins  # a pipeline of library passes needs none

    load_installed_plugins()


def _steps_of(pipeline: Pipeline) -> list[Pass | Pipeline | str]:
    try:
        given = pipeline.steps()
        steps: list[Pass | Pipeline | str] = [given] if isinstance(given, str) else list(given)
    except Exception as error:
        from torchopt._driver.plan.plugins import describe

        raise PipelineError(f"the pipeline `{pipeline.name}` could not list its steps: {describe(error)}") from error
    for step in steps:
        if not (isinstance(step, str) or (isinstance(step, Pass | Pipeline) and hasattr(step, "name"))):
            raise PipelineError(f"a step of `{pipeline.name}` is neither text nor an instance of a named pass: {step}")
    return steps


class UnknownPass(PipelineError):
    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


def _wrongly_nested(name: str, needed: str, here: str, owners: tuple[Scheduled, ...]) -> PipelineError:
    name = owners[-1].name if owners else name
    fix = f"{MODULE}({name})" if needed == MODULE else f"{MODULE}({needed}({name}))"
    place = "the top-level module" if needed == here else f"`{needed}`"
    return PipelineError(f"`{name}` runs on {place}, but is nested in `{here}(...)`; write `{fix}`")


def plan_of(job: Job) -> Plan:
    """Loads the job's plugins into this process, and checks its pipeline."""
    if job.plugins:
        from torchopt._driver.plan.plugins import load_plugins

        load_plugins(job.plugins)
    return make_plan(job.pipeline, upstream=job.upstream)
