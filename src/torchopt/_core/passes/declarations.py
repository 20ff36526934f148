"""The base classes of passes and pipelines, and their typed options."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

if TYPE_CHECKING:
    from torchopt._core.ir.module import Module
    from torchopt._core.passes.context import PassContext

_T = TypeVar("_T")
REGISTERED: dict[str, type[Pass] | type[Pipeline]] = {}


class Option(NamedTuple):
    """The default's type is the option's: bool, int, float, str, or a tuple of str for a list."""

    default: Any
    help: str = ""
    choices: tuple[str, ...] = ()


def option(default: _T, help: str = "", choices: Sequence[str] = ()) -> _T:
    """Declares an option with a help text: `limit: int = option(8, "...")` is set by `{limit=16}`."""
    return Option(default, help, tuple(choices))  # type: ignore[return-value]


class _Configurable:
    name: ClassVar[str]
    options: ClassVar[dict[str, Option]] = {}  # by field name; pipeline text has dashes for the underscores

    def __init_subclass__(cls, name: str | None = None) -> None:
        cls.options = dict(cls.options)
        for field, annotation in cls.__annotations__.items():
            if "ClassVar" in str(annotation):
                continue
            if field not in vars(cls):
                raise TypeError(f"the option `{field}` of {cls.__name__} needs a default")
            declared = vars(cls)[field]
            cls.options[field] = declared if isinstance(declared, Option) else Option(declared)
            setattr(cls, field, cls.options[field].default)
        if name is not None:
            if name in REGISTERED:
                raise ValueError(f"`{name}` is registered already, by {REGISTERED[name].__module__}")
            cls.name = name
            REGISTERED[name] = cls  # type: ignore[assignment]

    def __init__(self, **values: Any) -> None:
        if unknown := values.keys() - self.options.keys():
            raise TypeError(f"{type(self).__name__} has no option `{min(unknown)}`")
        vars(self).update(values)


class Pass(_Configurable):
    """Subclass it as `class Fold(Pass, name="fold")`. Annotated fields are options, and the docstring is the help."""

    # True if it treats each function by itself, so that it may also be nested in `func.func(...)`.
    per_function: ClassVar[bool] = False
    _needs_graph: ClassVar[bool] = True  # False spares a pass on native IR the time to read it

    def _files(self) -> dict[str, str]:
        """The files that it touches, each with "read", "write" or "append"."""
        return {}

    def run(self, module: Module, ctx: PassContext) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not define run()")


class Pipeline(_Configurable):
    """A name for a sequence of passes, declared like a `Pass`."""

    def steps(self) -> Sequence[Pass | Pipeline | str]:
        """The steps, anchored on the module. A string is pipeline text, such as `func.func(cse)`."""
        raise NotImplementedError(f"{type(self).__name__} does not define steps()")
