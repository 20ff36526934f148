"""Compiles PyTorch's OpInfo samples for each target, runs the results and compares them with eager PyTorch.

    python tools/sweep.py --write                        # the table in docs/coverage.md
    python tools/sweep.py --dtypes int64,float16 --samples 0-3 --targets tosa    # hunt for wrong answers
    python tools/sweep.py cumsum sort --show refused     # some entries

It exits with status 1 if one of our answers is wrong or a compilation crashed. Cases and the peer's verdicts are
cached under build/. The peer is the library's own pipelines, as `--upstream` runs them.
"""

import argparse
import collections
import functools
import importlib
import operator
import os
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")
sys.path.insert(0, str(Path(__file__).parents[1] / "test" / "unit" / "support"))

import harness
import opinfo_cases
import torch

from torchopt._backends.legalize import TITLES
from torchopt._diagnostics import codes
from torchopt._driver.run.runner import run_in_process
from torchopt._interp.errors import CannotRun
from torchopt._interp.isolation import isolated

ROOT = Path(__file__).parents[1]
CACHE = ROOT / "build" / f"sweep-{torch.__version__}-{version('torch-mlir')}"
PAGE = ROOT / "docs" / "coverage.md"
MARKER = "<!-- tools/sweep.py --write replaces all below this line. -->"
VERDICTS = ("right", "wrong", "crashed", "refused", "unrunnable")
TOLERANCES = {torch.float16: 2e-2, torch.bfloat16: 1e-1}
SECONDS = 60


def cached(key, compute):
    path = CACHE / key
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{key}.{os.getpid()}")
        torch.save(compute(), partial)
        partial.replace(path)
    return torch.load(path, weights_only=False)


def compile_case(case, target, upstream):
    """(None, the lowered text), or a verdict and its reason."""
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))  # the library grows without end on some inputs
    module = harness.parse(case.text)
    pipeline = f"builtin.module(torchdynamo-export-to-torch-backend-pipeline,{harness.backend(target)})"
    for found in run_in_process(module, pipeline, upstream=upstream):
        if found.severity == "error":
            return "crashed" if found.code == codes.INTERNAL_FAILURE else "refused", found.message
    return None, str(module)


def run_case(case, text, dtype):
    results = harness.execute(harness.parse(text), case.inputs)
    try:
        harness.assert_same(results, case.expected, TOLERANCES.get(dtype, 1e-3))
    except AssertionError as mismatch:
        return "wrong", str(mismatch)
    return "right", ""


def judge(case, dtype, target, upstream, guard):
    """`guard` runs each stage. If it does so in a child process, a crash is a verdict."""
    try:
        verdict, text = guard(lambda: compile_case(case, target, upstream))
    except CannotRun as death:
        return "crashed", str(death)
    try:
        return (verdict, text) if verdict else guard(lambda: run_case(case, text, dtype))
    except CannotRun as death:
        return "unrunnable", str(death)


def judge_targets(case, dtype, targets, upstream):
    """Forking costs as much as a case, so each stage gets a child of its own only after the shared one has died."""

    def in_child(work):
        return isolated(work, SECONDS)

    try:
        return in_child(lambda: {target: judge(case, dtype, target, upstream, operator.call) for target in targets})
    except CannotRun:
        return {target: judge(case, dtype, target, upstream, in_child) for target in targets}


def sweep_one(job, targets, tools):
    name, dtype_name, number = job
    dtype, key = getattr(torch, dtype_name), "-".join(map(str, job))
    case = cached(key, lambda: opinfo_cases.make_case(name, dtype, number))
    by_tool = {}
    if case and "torchopt" in tools:
        by_tool["torchopt"] = judge_targets(case, dtype, targets, False)
    if case and "peer" in tools:
        by_tool["peer"] = cached("-".join([key, *targets]), lambda: judge_targets(case, dtype, targets, True))
    return {(target, tool): found[target] for target in targets for tool, found in by_tool.items()}


def warm_up(targets):
    """Imports once what each child would otherwise import again."""
    importlib.import_module("torchopt._interp.engine")
    for target in targets:
        module = harness.op_module("aten.sort", torch.ones(2, 3))[0]
        run_in_process(
            module, f"builtin.module(torchdynamo-export-to-torch-backend-pipeline,{harness.backend(target)})"
        )


def table(results):
    lines = ["| Target | Compiler | " + " | ".join(v.capitalize() for v in VERDICTS) + " |", "|---|---|" + "--:|" * 5]
    for target, tool in next(iter(results.values()), ()):
        counts = collections.Counter(verdicts[target, tool][0] for verdicts in results.values())
        cells = [f"{counts['right']} ({counts['right'] / len(results):.1%})", *(str(counts[v]) for v in VERDICTS[1:])]
        lines.append(f"| {TITLES[target]} | {tool} | {' | '.join(cells)} |")
    return "\n".join(lines)


def write_page(results):
    """The figures, and the entries that we do not get right, grouped by the targets on which they fail."""
    missing = collections.defaultdict(list)
    for (name, _, _), verdicts in results.items():
        if failing := [
            TITLES[t] for (t, tool), found in verdicts.items() if tool == "torchopt" and found[0] != "right"
        ]:
            missing[", ".join(failing)].append(f"`{name}`")
    rows = [f"| {targets} | {', '.join(sorted(names))} |" for targets, names in sorted(missing.items(), reverse=True)]
    heading = f"{len(results)} cases, with torch {torch.__version__} and torch-mlir {version('torch-mlir')}."
    gaps = "\n".join(["| Not right on | OpInfo entries |", "|---|---|", *rows])
    kept = PAGE.read_text().partition(MARKER)[0]
    PAGE.write_text(
        kept + "\n\n".join([MARKER, "## Results", heading, table(results), "## What is missing", gaps]) + "\n"
    )


def parse_arguments():
    def words(text):
        return text.split(",")

    def numbers(text):
        first, _, last = text.partition("-")
        return range(int(first), int(last or first) + 1)

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="OpInfo entries; all by default")
    parser.add_argument("--targets", type=words, default=list(TITLES))
    parser.add_argument("--dtypes", type=words, default=["float32"])
    parser.add_argument("--samples", type=numbers, default=[0], help="a number or a range, such as 1-3")
    parser.add_argument("--every", type=int, default=1, help="take every Nth case")
    parser.add_argument("--tools", type=words, default=["torchopt"], help="torchopt, peer, or both")
    parser.add_argument("--show", type=words, default=["wrong", "crashed", "unrunnable"], help="verdicts to list")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--write", action="store_true", help="measure both tools and rewrite docs/coverage.md")
    options = parser.parse_args()
    known = {
        "names": cached("entries", lambda: list(opinfo_cases.entries())),
        "targets": TITLES,
        "dtypes": [dtype.torch_name for dtype in harness.DTYPES.values()],
        "tools": ("torchopt", "peer"),
        "show": VERDICTS,
    }
    for option, choices in known.items():
        if unknown := [word for word in getattr(options, option) if word not in choices]:
            parser.error(f"unknown {option}: {', '.join(unknown)}")
    if options.write:
        if options.names or options.every > 1 or (options.dtypes, list(options.samples)) != (["float32"], [0]):
            parser.error("--write measures sample 0 of every entry in float32, as the page says")
        options.tools, options.targets = known["tools"], list(TITLES)
    options.names = options.names or known["names"]
    return options


def main():
    options = parse_arguments()
    jobs = [(n, d, s) for n in options.names for d in options.dtypes for s in options.samples][:: options.every]
    warm_up(options.targets)
    results, failed = {}, False
    work = functools.partial(sweep_one, targets=options.targets, tools=options.tools)
    with ProcessPoolExecutor(options.jobs, get_context("fork")) as pool:
        for job, verdicts in zip(jobs, pool.map(work, jobs)):
            results.update({job: verdicts} if verdicts else {})
            for (target, tool), (verdict, reason) in verdicts.items():
                failed |= tool == "torchopt" and verdict in ("wrong", "crashed")
                if tool == "torchopt" and verdict in options.show:
                    print(*job, target, verdict, " ".join(reason.split())[:240], sep="\t", flush=True)
    print(table(results))
    if options.write:
        write_page(results)
    sys.exit(failed)


if __name__ == "__main__":
    main()
