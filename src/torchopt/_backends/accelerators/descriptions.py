"""Finds an accelerator by a name or a file, and reads its description."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NoReturn

from torchopt._backends.accelerators.accelerator import Accelerator, Limits
from torchopt._backends.backend import plugin_backends
from torchopt._core.analysis.contract import legal_names
from torchopt._core.facts import dtypes
from torchopt._core.facts.records import all_records, find_rule
from torchopt._core.facts.schemas import all_names, family_of, find_schema, short_name
from torchopt._core.passes.syntax import PipelineError, nearest_match

_FOLDER = Path(__file__).parent
_LARGEST = 1 << 20  # bytes
_KNOWN = ("aten.", "prim.", "prims.", "torchopt.")  # the namespaces in which we know every op
_LAYOUTS = ("channels-first", "channels-last")
_KEYS = {
    "name": str,
    "dtypes": list,
    "ops": list,
    "layout": str,
    "fused": dict,
    "limits": dict,
    "integer_kernels": bool,
}
_LIMITS = dict.fromkeys(Limits._fields, int) | {"dtypes": list, "static_sizes": bool}
_KINDS = {str: "a string", list: "a list", dict: "a table", bool: "true or false", int: "a whole number"}
_DTYPES = {
    name: dtype
    for dtype in dtypes.BY_CODE.values()
    for name in (dtype.torch_name, dtype.name.removeprefix("s"), dtype.name)
}


def built_in() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def find_accelerator(name: str) -> Accelerator:
    """A built-in description, a plugin's target, or else the description in this file. Raises `PipelineError`."""
    if name in built_in():
        return _Reader(_FOLDER / f"{name}.toml").accelerator()
    targets = plugin_backends()
    if name in targets:
        return Accelerator(name, target=targets[name]().make_target())
    if not Path(name).is_file():
        known = [*built_in(), *targets]
        raise PipelineError(
            f"the accelerator `{name}` is no file, nor one of {', '.join(known)}{nearest_match(name, known)}"
        )
    return _Reader(Path(name)).accelerator()


class _Reader:
    def __init__(self, path: Path) -> None:
        import tomllib

        self._path = path
        try:
            if path.stat().st_size > _LARGEST:
                raise PipelineError(f"{path}: a description has at most {_LARGEST} bytes")
            self._text = path.read_text("utf-8-sig")
            self._fields = tomllib.loads(self._text)
        except (OSError, UnicodeError, RecursionError) as error:
            raise PipelineError(f"{path}: cannot read the description: {getattr(error, 'strerror', error)}") from None
        except tomllib.TOMLDecodeError as error:
            line = re.search(r" \(at line (\d+)", str(error))
            place = line[1] if line else self._text.count("\n") + 1
            raise PipelineError(f"{path}:{place}: this is not TOML: {str(error).partition(' (at ')[0]}") from None

    def accelerator(self) -> Accelerator:
        fields = self._checked(self._fields, _KEYS)
        for key in ("name", "dtypes", "ops"):
            if not fields.get(key):
                self._fail(key, f"a description needs `{key}`")
        if not re.fullmatch(r"[A-Za-z_][\w.-]*", fields["name"], re.ASCII):
            self._fail(fields["name"], "a name starts with a letter, and has only letters, digits, `_`, `.` and `-`")
        layout = self._one_of(fields.get("layout", _LAYOUTS[0]), _LAYOUTS, "layout")
        for name in re.findall(r"aten\.conv(?:_transpose)?[123]d", str(fields)) if layout == "channels-last" else ():
            self._fail(name, f"`{name}` has its channels first; did you mean `aten.convolution`?")
        tables = {name: x for name, x in fields.get("limits", {}).items() if isinstance(x, dict)}
        limits = self._limits({name: x for name, x in fields.get("limits", {}).items() if name not in tables}, Limits())
        fused = self._checked(fields.get("fused", {}), dict.fromkeys(fields.get("fused", ()), list))
        for name, sequence in fused.items():
            if len(sequence) < 2 or not re.fullmatch(r"\w+", name, re.ASCII):
                self._fail(name, f"the fused sequence `{name}` needs a plain name, and at least two ops")
        return Accelerator(
            fields["name"],
            frozenset(legal_names(map(self._op, fields["ops"]))),
            self._dtypes(fields["dtypes"]),
            layout,
            {name: tuple(family_of(self._op(each)) for each in sequence) for name, sequence in fused.items()},
            limits,
            {family_of(self._op(name)): self._limits(table, limits) for name, table in tables.items()},
            fields.get("integer_kernels", False),
        )

    def _dtypes(self, names: list[Any]) -> tuple[dtypes.DType, ...]:
        return tuple(_DTYPES[self._one_of(name, _DTYPES, "dtype")] for name in names)

    def _limits(self, table: dict[str, Any], general: Limits) -> Limits:
        limits = general._replace(**self._checked(table, _LIMITS))
        return limits._replace(dtypes=self._dtypes(table["dtypes"])) if "dtypes" in table else limits

    def _checked(self, table: dict[str, Any], kinds: dict[str, type]) -> dict[str, Any]:
        for key, value in table.items():
            kind = kinds[self._one_of(key, kinds, "key")]
            if type(value) is not kind:
                self._fail(key, f"`{key}` must be {_KINDS[kind]}")
        return table

    def _one_of(self, word: Any, known: Iterable[str], what: str) -> str:
        if not isinstance(word, str) or word not in known:
            advice = nearest_match(str(word), known) or f"; there are {', '.join(list(known)[:12])}"
            self._fail(str(word), f"there is no {what} `{word}`{advice}")
        return word

    def _op(self, name: Any) -> str:
        """An op outside PyTorch's namespaces is the user's own."""
        if not isinstance(name, str) or not re.fullmatch(r"[\w.]+", name):
            self._fail(str(name), f"`{name}` is no name of an op, such as aten.linear")
        is_known = any(find_schema(each) or find_rule(each) for each in legal_names([name]))
        is_own = "." in short_name(name) and not short_name(name).startswith(_KNOWN)
        if not (is_known or is_own):
            families = {family_of(each) for each in [*all_records(), *all_names()] if each.startswith(_KNOWN)}
            self._fail(
                name, f"there is no op `{name}`{nearest_match(name if '.' in name else f'aten.{name}', families)}"
            )
        return name

    def _fail(self, word: str, message: str) -> NoReturn:
        """At the first line that has the word outside a comment."""
        pattern = re.compile(rf"(?<![\w.]){re.escape(word)}(?![\w.])")
        lines = enumerate(self._text.split("\n"), 1)
        line = next((number for number, text in lines if pattern.search(text.partition("#")[0])), 1)
        raise PipelineError(f"{self._path}:{line}: {message}")
