"""What to run, on what, and how: plain data that needs no MLIR."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torchopt._driver.run.hooks import Hook

SUCCESS, REFUSED, WRONG_USAGE, INTERNAL_FAILURE = 0, 1, 2, 70
LARGE_BYTES = 1 << 24
BYTECODE_MAGIC = b"ML\xefR"
READING = "reading the input"  # a worker's first activity


class ReproducerError(ValueError):
    pass


class Source(NamedTuple):
    """Text or bytecode. Without `data`, it is the regular file called `name`, which only the worker reads."""

    name: str
    data: bytes | None = None
    start: tuple[int, int] = (0, 0)  # for a later chunk of a split file, the line and column at which it starts

    @property
    def is_large(self) -> bool:
        return (os.path.getsize(self.name) if self.data is None else len(self.data)) >= LARGE_BYTES

    def tail(self, length: int) -> bytes:
        if self.data is not None:
            return self.data[-length:]
        with open(self.name, "rb") as file:
            file.seek(max(0, os.path.getsize(self.name) - length))
            return file.read()

    def view(self) -> Any:
        """The contents as bytes, or as a memory map that is searched and sliced like bytes."""
        if self.data is not None:
            line, column = self.start
            return b"\n" * (line - 1) + b" " * (column - 1) + self.data if line else self.data
        with open(self.name, "rb") as file:
            if os.fstat(file.fileno()).st_size < LARGE_BYTES:
                return file.read()
            import mmap

            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def has_own_locations(text: Any) -> bool:
    return text[:4] != BYTECODE_MAGIC and text.find(b"loc(") >= 0


class Reading(NamedTuple):
    allow_unregistered_dialect: bool = False
    no_implicit_module: bool = False
    verify_roundtrip: bool = False


class Printing(NamedTuple):
    """The fields up to `skip_regions` are the arguments of the library's printer."""

    large_elements_limit: int | None = None
    large_resource_limit: int | None = None
    enable_debug_info: bool = False
    pretty_debug_info: bool = False
    print_generic_op_form: bool = False
    use_local_scope: bool = False
    use_name_loc_as_prefix: bool = False
    skip_regions: bool = False
    bytecode: bool = False
    bytecode_version: int | None = None

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(zip(self._fields[: self._fields.index("bytecode")], self))

    @property
    def shows_locations(self) -> bool:
        return self.enable_debug_info or self.use_name_loc_as_prefix or self.bytecode


class Dumping(NamedTuple):
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    before_all: bool = False
    after_all: bool = False
    after_change: bool = False
    after_failure: bool = False
    module_scope: bool = False
    tree_dir: str | None = None


class Measuring(NamedTuple):
    timing: str | None = None  # "tree" or "list"
    statistics: str | None = None  # "pipeline" or "list"
    json: bool = False
    near_misses: bool = False


class NumericCheck(NamedTuple):
    inputs: str | None = None
    rtol: float | None = None
    atol: float | None = None
    allow_unchecked: bool = False


class Reproducing(NamedTuple):
    """Where the reproducer of a failure goes: to `file`, into `folder`, or else into a private temporary folder."""

    folder: str | None = None
    file: str | None = None
    local: bool = False  # only the pass that failed, on the IR that it was given


class Job(NamedTuple):
    source: Source
    pipeline: str
    upstream: bool = False
    hooks: Sequence[Hook] = ()
    plugins: tuple[str, ...] = ()
    reading: Reading = Reading()
    printing: Printing | None = Printing()  # None prints nothing
    dumping: Dumping = Dumping()
    measuring: Measuring = Measuring()
    reproducing: Reproducing | None = Reproducing()  # None writes no reproducer
    numerics: NumericCheck | None = None  # for the reproducer to record; the check itself is one of the hooks
    verify_each: bool | None = None
    time_limit: float | None = None  # seconds
    memory_limit: int | None = None  # bytes
    explain: bool = True  # False repairs no input and adds nothing to the library's diagnostics
    cite_lines: bool = True  # False saves the second run that finds the `.mlir` line of an op with its own location
    is_reproducer: bool = False  # the `mlir_reproducer` resource has been read, and is not printed again
    writes_files: bool = True  # False drops what the passes write, which else waits in `files.staged`
    summarize: Any = None  # a function of the final `Module`, whose text is the output in place of the IR
