"""Writes files so that a failure leaves what was there."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from torchopt._driver.process.child import write_all

_WRITE = os.O_WRONLY | getattr(os, "O_BINARY", 0)


def is_stream(path: str, found: os.stat_result) -> bool:
    """A device, a pipe or a name for an open descriptor, which is written in place and never replaced."""
    return not stat.S_ISREG(found.st_mode) or os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))


class AtomicFile:
    """A context manager. The file changes only on `commit()`; a device, a pipe or `-` is written to directly."""

    def __init__(self, path: str, ends_the_run: bool = False) -> None:
        """With `ends_the_run`, the files that the passes have staged are committed along with this one."""
        self.path = path
        self._ends_the_run = ends_the_run
        self._temporary: str | None = None
        self._descriptor: int | None = 1 if path == "-" else None

    def __enter__(self) -> AtomicFile:
        """Fails now if the file cannot be written, but creates nothing that a kill would leave behind."""
        if self.path == "-":
            return self
        found = os.stat(self.path) if os.path.exists(self.path) else None
        if found and is_stream(self.path, found):
            self._descriptor = os.open(self.path, _WRITE | os.O_APPEND)
            return self
        self._target, self._mode = os.path.realpath(self.path), found and stat.S_IMODE(found.st_mode)
        folder = os.path.dirname(self._target)
        if not (os.path.basename(self.path) and os.path.isdir(folder)):
            raise OSError(errno.ENOENT, os.strerror(errno.ENOENT), self.path)
        for needed in (self.path, folder) if found else (folder,):
            if not os.access(needed, os.W_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES), needed)
        return self

    def write(self, data: bytes | memoryview) -> None:
        try:
            if self._descriptor is None:
                temporary = os.path.join(os.path.dirname(self._target), f".torchopt-{os.urandom(6).hex()}")
                self._descriptor = os.open(temporary, _WRITE | os.O_CREAT | os.O_EXCL, 0o666)
                self._temporary = temporary
                if self._mode is not None:
                    os.chmod(temporary, self._mode)
            write_all(self._descriptor, data)
        except OSError as error:
            error.filename = "standard output" if self.path == "-" else self.path
            raise

    def commit(self) -> None:
        self.write(b"")
        self._close()
        if self._ends_the_run:
            commit_staged()
        if self._temporary:
            os.replace(self._temporary, self._target)
            self._temporary = None

    def _close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None and self.path != "-":
            os.close(descriptor)

    def __exit__(self, *exception: object) -> None:
        self._close()
        if self._temporary:
            os.unlink(self._temporary)


def write_atomically(path: str, data: bytes | memoryview) -> None:
    with AtomicFile(path) as file:
        file.write(data)
        file.commit()


# Files that passes have written under a temporary name, by their real one. They take it once the whole run succeeds.
staged: dict[str, str] = {}
on_staging: list[Callable[[str, str], None]] = []


def stage(path: str) -> str:
    """Where to write what `path` is to hold."""
    with AtomicFile(path):  # fails now if it cannot be written
        target = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".torchopt-{os.urandom(6).hex()}")
    for notify in on_staging:
        notify(target, temporary)
    return temporary


def current(path: str) -> str:
    """Where to read `path` as this run has left it so far."""
    return staged.get(os.path.realpath(path), path)


def commit_staged() -> None:
    while staged:
        target, temporary = staged.popitem()
        if os.path.exists(target):
            os.chmod(temporary, stat.S_IMODE(os.stat(target).st_mode))
        os.replace(temporary, target)


def discard(temporaries: Iterable[str]) -> None:
    for temporary in temporaries:
        with suppress(FileNotFoundError):
            os.unlink(temporary)


@contextmanager
def transaction() -> Iterator[None]:
    """Drops whatever was staged inside it and not committed."""
    try:
        yield
    finally:
        discard(staged.values())
        staged.clear()
