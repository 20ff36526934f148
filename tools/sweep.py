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
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")
sys.path.extend(
    str(Path(__file__).parents[1] / x) for x in ("test/unit/support", "test/unit/support/samples", "examples")
)

import aten_samples
import harness
import opinfo_cases
import refusals
from consumers import CONSUMERS
from operator_sweep import TARGETS, VERDICTS, Job, judge, warm_up
from stamps import stamp

PAGE = Path(__file__).parents[1] / "docs" / "coverage.md"
MARKER = "<!-- tools/sweep.py --write replaces all below this line. -->"


def sweep_one(job, targets, tools):
    """(verdict, reason) by target and tool."""
    found = {}
    if "torchopt" in tools:
        found |= {(name, "torchopt"): v for name, v in judge(job, [CONSUMERS[name] for name in targets]).items()}
    for plain in [each for each in TARGETS if each.name in targets and "peer" in tools]:  # it lacks our options
        key = "-".join(["peer", version("torch-mlir"), plain.name, *job])
        verdicts = aten_samples.cached(key, functools.partial(judge, job, [plain], upstream=True))
        found |= {(each, "peer"): verdict for each, verdict in verdicts.items()}
    return dict(sorted(found.items(), key=lambda item: targets.index(item[0][0])))


def table(results):
    lines = ["| Target | Compiler | " + " | ".join(v.capitalize() for v in VERDICTS) + " |", "|---|---|" + "--:|" * 5]
    for target, tool in next(iter(results.values()), ()):
        counts = collections.Counter(verdicts[target, tool][0] for verdicts in results.values())
        cells = [f"{counts['right']} ({counts['right'] / len(results):.1%})", *(str(counts[v]) for v in VERDICTS[1:])]
        lines.append(f"| {CONSUMERS[target].title} | {tool} | {' | '.join(cells)} |")
    return "\n".join(lines)


def write_page(results):
    """The figures, and the entries that we do not get right, grouped by the targets on which they fail."""
    missing = collections.defaultdict(list)
    for (name, _, _), verdicts in results.items():
        if failing := [
            CONSUMERS[t].title for (t, tool), found in verdicts.items() if tool == "torchopt" and found[0] != "right"
        ]:
            missing[", ".join(failing)].append(f"`{name}`")
    rows = [f"| {targets} | {', '.join(sorted(names))} |" for targets, names in sorted(missing.items(), reverse=True)]
    heading = f"{len(results)} cases, with {stamp('torch', 'torch-mlir')}."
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
    parser.add_argument("--targets", type=words, default=[each.name for each in TARGETS], help=", ".join(CONSUMERS))
    parser.add_argument("--dtypes", type=words, default=["float32"])
    parser.add_argument("--samples", type=numbers, default=[0], help="a number or a range, such as 1-3")
    parser.add_argument("--every", type=int, default=1, help="take every Nth case")
    parser.add_argument("--tools", type=words, default=["torchopt"], help="torchopt, peer, or both")
    parser.add_argument("--show", type=words, default=["wrong", "crashed", "unrunnable"], help="verdicts to list")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--write", action="store_true", help="measure both tools and rewrite docs/coverage.md")
    parser.add_argument("--rewrite-refusals", action="store_true", help="update test/unit/refusals/, as --write does")
    options = parser.parse_args()
    known = {
        "names": opinfo_cases.names(),
        "targets": CONSUMERS,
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
        options.tools, options.targets = known["tools"], list(CONSUMERS)
    options.names = options.names or known["names"]
    return options


def main():
    options = parse_arguments()
    jobs = [Job(n, d, str(s)) for n in options.names for d in options.dtypes for s in options.samples][:: options.every]
    warm_up([CONSUMERS[name] for name in options.targets])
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
    for target in options.targets if options.write or options.rewrite_refusals else ():
        refusals.rewrite(target, {job: found[target, "torchopt"][0] == "refused" for job, found in results.items()})
    sys.exit(failed)


if __name__ == "__main__":
    main()
