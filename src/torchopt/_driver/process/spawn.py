"""A `Child` for systems that cannot fork. It reports through files, and its work must be picklable."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from torchopt._driver.process.child import Child, Event, Work, serve

_BINARY = getattr(os, "O_BINARY", 0)
_POLL_SECONDS = 0.01


class SpawnedChild(Child):
    def _start(self, work: Work, argument: Any) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="torchopt-", ignore_cleanup_errors=True)
        folder = Path(self._folder.name)
        (folder / "work").write_bytes(pickle.dumps(sys.path) + pickle.dumps((work, argument)))
        (folder / "events").touch()
        with open(folder / "output", "wb") as output, open(folder / "log", "wb") as log:
            command = [sys.executable, "-m", __name__, str(folder)]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=log)
        self.pid = self._process.pid
        self._exited = False
        self._channels = {os.open(folder / name, os.O_RDONLY | _BINARY): name for name in ("log", "output", "events")}

    def wait(self, timeout: float | None) -> None:
        time.sleep(_POLL_SECONDS)
        self._exited = self._process.poll() is not None

    def _reached_end(self, descriptor: int) -> None:
        if self._exited:  # until then, the file may still grow
            super()._reached_end(descriptor)

    def stop(self) -> int:
        self._process.kill()
        self._process.communicate()
        return self._process.returncode

    def close(self) -> list[Event]:
        with self._folder:
            return super().close()


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def _main(folder: str) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with open(os.path.join(folder, "work"), "rb") as file:
        sys.path[:] = pickle.load(file)
        work, argument = pickle.load(file)
    serve(work, argument, os.open(os.path.join(folder, "events"), os.O_WRONLY | _BINARY))


if __name__ == "__main__":
    _main(sys.argv[1])
