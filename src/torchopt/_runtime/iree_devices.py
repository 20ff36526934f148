"""IREE's devices, and whether this machine can run an artifact's code."""

from __future__ import annotations

import ctypes
import os
import platform
import re
import subprocess
import threading
from functools import cache
from typing import Any

from iree import runtime
from iree.runtime._binding import create_hal_driver

from torchopt._runtime.artifact import Artifact

_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}
_lock = threading.Lock()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def device_for(name: str, threads: int) -> Any:
    """Programs share it, and its threads. A forked process has none of those, and gets a device of its own."""
    with _lock:
        try:
            return _open(name, threads, os.getpid())
        except (RuntimeError, ValueError) as error:
            cause = cause_of(error)
            raise RuntimeError(f"the program is for the device `{name}`, which IREE cannot open: {cause}") from None


@cache
def _open(name: str, threads: int, _process: int) -> Any:
    if name != "cpu" or threads == 1:
        driver = runtime.get_driver("local-sync" if name == "cpu" else name)
    else:
        runtime.flags.parse_flags(f"--task_topology_group_count={threads}")
        driver = create_hal_driver("local-task")
        runtime.flags.parse_flags("--task_topology_group_count=0")
    # It keeps the buffers that a call frees, since the next call would pay for each of their pages again.
    device = driver.create_default_device(allocators=["caching"])
    # A result that outlived its device would crash when it is freed, and Python's exit frees things in any order.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(device))
    return device


def check_cpu(artifact: Artifact) -> None:
    """IREE would run instructions that this CPU lacks. Its module names the target, for a message of its own."""
    start = artifact.data.find(b'#hal.executable.target<"llvm-cpu"')
    if start < 0:
        return
    target = dict(re.findall(r'(\w+) = "([^"]*)"', artifact.data[start : artifact.data.find(b"}>", start)].decode()))
    built, here = target["target_triple"].partition("-")[0], platform.machine().lower()
    if _ARCHITECTURES.get(built, built) != _ARCHITECTURES.get(here, here):
        raise RuntimeError(f"the artifact was built for {built}, and this CPU is {here}; build it again for this one")
    wanted = {word[1:] for word in target.get("cpu_features", "").split(",") if word.startswith("+")}
    if lacking := sorted(wanted & _missing_features()):
        raise RuntimeError(
            f"the artifact was built for the CPU `{target.get('cpu')}`, and this one lacks {', '.join(lacking)}; "
            "build it again here, or name an older CPU"
        )


@cache
def _missing_features() -> set[str]:
    rows = subprocess.run([tool_path("iree-cpuinfo")], capture_output=True, text=True, check=True).stdout.splitlines()
    return {row.split()[0] for row in rows if row.endswith(" 0")}


def tool_path(name: str) -> str:
    from iree import _runtime_libs

    return os.path.join(_runtime_libs.__path__[0], name)


def cause_of(error: Exception) -> str:
    """IREE's messages are a position in its own source and a status, the cause, and what it was doing."""
    cause = str(error).partition("\n")[0].partition("; ")[2]
    return cause.partition("; while ")[0].removesuffix("; ") or str(error)
