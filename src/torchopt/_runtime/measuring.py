"""`--benchmark` and `--profile`: how long a program takes, and where that time goes."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from torchopt._core.diagnostics.tabular import (
    MODEL,
    Column,
    Table,
    bytes_text,
    count_text,
    milliseconds_text,
    share_text,
)
from torchopt._runtime.iree_devices import tool_path
from torchopt._runtime.iree_engine import IreeEngine
from torchopt._runtime.program import Program
from torchopt._runtime.signature import Signature
from torchopt._runtime.values import checked

_SECONDS = 1.0  # to measure for
_FEWEST_CALLS, _MOST_CALLS, _MOST_PROFILED_CALLS = 5, 10_000, 30
_COLUMNS = [
    Column("layer", "Layer"),
    Column("milliseconds", "Time", milliseconds_text),
    Column("share", "Share", share_text),
    Column("kernels", "Kernels", str),
    Column("arithmetic", "Arithmetic", count_text),
    Column("operations_per_second", "Each second", count_text),
]


def _milliseconds(call: Callable[[], Any]) -> list[float]:
    """Of each call but the first, in rising order."""
    call()
    times: list[float] = []
    end = time.perf_counter() + _SECONDS
    while len(times) < _FEWEST_CALLS or (time.perf_counter() < end and len(times) < _MOST_CALLS):
        start = time.perf_counter()
        call()
        times.append(1000 * (time.perf_counter() - start))
    return sorted(times)


def benchmark(program: Program, signature: Signature, inputs: Sequence[Any], load_seconds: float) -> Table:
    times = _milliseconds(lambda: program._run(signature, inputs))
    facts: dict[str, Any] = {
        "calls": len(times),
        "threads": getattr(program._engine, "threads", None),
        "median_milliseconds": statistics.median(times),
        "fastest_milliseconds": times[0],
        "slowest_tenth_milliseconds": times[len(times) * 9 // 10],
        "load_milliseconds": 1000 * load_seconds,
        "peak_memory_bytes": _peak_memory(),
    }
    median, fastest, slow, load = (milliseconds_text(value) for key, value in facts.items() if "milli" in key)
    threads = f" on {facts['threads']} thread{'s' * (facts['threads'] != 1)}" if facts["threads"] else ""
    remarks = [
        f"latency: {median} (the median of {len(times)} calls{threads}; fastest {fastest}, nine in ten within {slow})",
        f"loading: {load}",
        *(
            [f"memory: {bytes_text(facts['peak_memory_bytes'])} at the peak, for the whole process"]
            if os.name == "posix"
            else []
        ),
    ]
    return Table([], [], facts, remarks)


def _peak_memory() -> int | None:
    if os.name != "posix":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def profile(program: Program, signature: Signature, inputs: Sequence[Any]) -> Table:
    """A kernel counts for the layer of its main op, with all that is fused into it."""
    engine = program._engine
    if not isinstance(engine, IreeEngine) or engine.manifest.device != "cpu":
        raise ValueError("a profile needs the engine `iree` on a CPU")
    total = statistics.median(_milliseconds(lambda: program._run(signature, inputs)))
    calls = min(max(int(1000 * _SECONDS / total), _FEWEST_CALLS), _MOST_PROFILED_CALLS)
    sites = engine.manifest.kernels.get(signature.name, [])
    times: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    for at, durations in _by_site(_events(program, engine, signature, inputs, calls), sites).items():
        layer, each_call = sites[at][1] or MODEL, len(durations) / calls
        times[layer] += statistics.median(durations) * each_call / 1e6  # type: ignore[assignment]
        counts[layer] += round(each_call)
    rows = []
    for layer, spent in times.most_common():
        arithmetic = engine.manifest.arithmetic.get(layer)
        row = {"layer": layer, "milliseconds": spent, "share": spent / total, "kernels": counts[layer]}
        rows.append(row | {"arithmetic": arithmetic, "operations_per_second": arithmetic and arithmetic / spent * 1000})
    facts = {"milliseconds": total, "kernel_milliseconds": times.total(), "threads": engine.threads}
    remark = f"A call takes {milliseconds_text(total)}, and these rows add up to {milliseconds_text(times.total())}."
    return Table(_COLUMNS, rows, facts, [remark])


def _events(program: Program, engine: IreeEngine, signature: Signature, inputs: Sequence[Any], calls: int) -> list[Any]:
    """Only IREE's own tools can record them."""
    kind = program._kind_of(inputs)
    arrays = [checked(kind.to_array(x), x, slot) for x, slot in zip(inputs, signature.arguments)]
    with tempfile.TemporaryDirectory(prefix="torchopt-") as folder:
        record = os.path.join(folder, "profile")
        flags = engine.flags_for_tools(folder, signature, arrays, program._held)
        flags += ["--device_profiling_mode=host-execution,executable-metadata", f"--device_profiling_output={record}"]
        _run_tool("iree-benchmark-module", *flags, f"--benchmark_min_time={calls}x")
        lines = _run_tool("iree-profile", "dispatch", "--format=jsonl", "--dispatch_events", record).splitlines()
    events = [event for event in map(json.loads, lines) if event["type"] == "host_dispatch_event"]
    return sorted(events, key=lambda event: (event["submission_id"], event["command_index"]))


def _run_tool(name: str, *arguments: str) -> str:
    done = subprocess.run([tool_path(name), *arguments], capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RuntimeError(f"IREE cannot profile the program: {(done.stderr.strip().splitlines() or [name])[0][:300]}")
    return done.stdout


def _by_site(events: list[Any], sites: Sequence[tuple[str, str]]) -> dict[int, list[int]]:
    """An event belongs to the next call of its kernel, or after a loop's last trip to the one before."""
    places = defaultdict(list)
    for at, (kernel, _) in enumerate(sites):
        places[kernel].append(at)
    found, at = defaultdict(list), -1
    for event in events:
        if candidates := places.get(event["key"]):
            at = next((place for place in candidates if place > at), candidates[0])
            found[at].append(event["duration_ns"])
    return found
