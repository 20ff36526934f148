"""`typing.NamedTuple` compiles source text for each class and each field. This one compiles nothing."""

from __future__ import annotations

from operator import itemgetter
from typing import TYPE_CHECKING, Any

__all__ = ["NamedTuple"]


class _Methods:
    _fields: tuple[str, ...]
    _field_defaults: dict[str, Any]

    def __new__(cls: Any, /, *values: Any, **named: Any) -> Any:
        if named or len(values) != len(cls._fields):
            rest, known = cls._fields[len(values) :], cls._field_defaults | named
            if len(values) > len(cls._fields) or not named.keys() <= set(rest) <= known.keys():
                raise TypeError(f"{cls.__name__}() takes {', '.join(cls._fields)}")
            values += tuple(map(known.__getitem__, rest))
        return tuple.__new__(cls, values)

    @classmethod
    def _make(cls: Any, values: Any) -> Any:
        return cls(*values)

    def _asdict(self: Any) -> dict[str, Any]:
        return dict(zip(self._fields, self))

    def _replace(self, /, **changes: Any) -> Any:
        return type(self)(**self._asdict() | changes)

    def __getnewargs__(self: Any) -> tuple[Any, ...]:
        return tuple(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self._asdict().items())})"


_SHARED = {name: each for name, each in vars(_Methods).items() if callable(each) or isinstance(each, classmethod)}


class _Maker(type):
    def __new__(cls, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> type:
        fields = tuple(body["__annotations__"])
        defaults = {field: body[field] for field in fields if field in body}
        getters = {field: property(itemgetter(at)) for at, field in enumerate(fields)}
        facts = {"__slots__": (), "__match_args__": fields, "_fields": fields, "_field_defaults": defaults}
        return type(name, (tuple,), _SHARED | body | getters | facts)


if TYPE_CHECKING:
    from typing import NamedTuple
else:
    NamedTuple = type.__new__(_Maker, "NamedTuple", (), {})
