"""The flags of `torchopt`, read as LLVM's tools read theirs.

Click cannot do this: every flag takes one dash or two, every pass is a flag, and their order matters. It would also
double the time that the command adds to a small compilation.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from torchopt._core.passes.syntax import BOOLEANS, Element, parse_pipeline


class UsageError(Exception):
    pass


def _switch(text: str) -> bool:
    if text.lower() not in BOOLEANS:
        raise ValueError("true or false")
    return BOOLEANS[text.lower()]


def _count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text):
        raise ValueError("a whole number")
    return int(text)


def _amount(expected: str, units: dict[str, float], allow_zero: bool = False) -> Callable[[str], float]:
    def convert(text: str) -> float:
        match = re.fullmatch(r"((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?) *([a-z]*)", text.lower())
        if not match or match[2] not in units or not (allow_zero or float(match[1])) or float(match[1]) > 1e18:
            raise ValueError(expected)
        return float(match[1]) * units[match[2]]

    return convert


def _one_of(*choices: str, **aliases: str) -> Callable[[str], str]:
    def convert(text: str) -> str:
        if text not in choices and text not in aliases:
            raise ValueError(f"one of {', '.join(choices)}")
        return aliases.get(text, text)

    return convert


def _path(text: str) -> str:
    if not text or "\0" in text:
        raise ValueError("a file name")
    return text


def _marker(text: str) -> str:
    if 0 < len(text) < 3:
        raise ValueError("at least three characters long")
    return text


_BYTES = {prefix + unit: float(1 << 10 * n) for n, prefix in enumerate("kmgt", 1) for unit in ("", "b", "ib")}
_seconds = _amount("a time, such as 30, 500ms or 2m", {"": 1, "s": 1, "ms": 1e-3, "m": 60, "h": 3600})
_size = _amount("a size, such as 512M or 4G", {"": _BYTES["m"], "b": 1, **_BYTES})
_tolerance = _amount("a number that is not negative", {"": 1}, allow_zero=True)
_color = _one_of("auto", "always", "never", **{text: "always" if on else "never" for text, on in BOOLEANS.items()})


class Flag(NamedTuple):
    """`form` is the name with any value: `name`, `name=VALUE` (also `name VALUE`) or `name[=VALUE]`."""

    form: str
    help: str
    convert: Callable[[str], Any] = _switch
    bare: str = ""  # the value of `name[=VALUE]` without one
    repeats: bool = False
    common: bool = True  # shown by `--help`, and not only by `--help-hidden`

    @property
    def name(self) -> str:
        return self.form.partition("=")[0].rstrip("[")

    @property
    def needs_value(self) -> bool:
        return "=" in self.form and "[=" not in self.form


def _rare(form: str, help: str, convert: Callable[[str], Any] = _switch) -> Flag:
    return Flag(form, help, convert, common=False)


SECTIONS = {
    "Passes": [
        Flag("pass-pipeline=TEXT", "Run a pipeline, such as 'builtin.module(cse)'.", str),
        Flag("upstream", "Give the named pipelines torch-mlir's meaning."),
        Flag("load-pass-plugin=PLUGIN", "Load a Python file or module.", _path, repeats=True),
        Flag("dump-pass-pipeline", "Print the pipeline, fully expanded."),
        Flag("list-passes", "List the passes, pipelines and their options."),
        Flag("time-limit=SECONDS", "Stop after this long, with status 70.", _seconds),
        Flag("memory-limit=SIZE", "Stop at this much memory, such as 4G.", _size),
        _rare("verify-each", "Verify the IR after every pass; with =false, after none."),
        _rare("mlir-disable-threading", "Accepted; passes always run on one thread."),
    ],
    "Input and output": [
        Flag("o=FILE", "Write here, and only after success.", _path),
        Flag("output-dir=DIR", "Compile several files into this folder.", _path),
        Flag("j=N", "Compile N files at a time.", _count),
        Flag("emit-bytecode", "Write bytecode."),
        Flag("split-input-file[=MARKER]", "Treat each chunk between '// -----' by itself.", _marker, "// -----"),
        Flag("mlir-print-debuginfo", "Print locations."),
        Flag("mlir-print-op-generic", "Print ops in generic form."),
        _rare("output-split-marker=MARKER", "Put this between the outputs of chunks.", str),
        _rare("allow-unregistered-dialect", "Accept ops of unknown dialects."),
        _rare("no-implicit-module", "Require exactly one top-level op, and do not wrap it in a module."),
        _rare("verify-roundtrip", "Check that the input survives printing and parsing."),
        _rare("emit-bytecode-version=N", "Write this version of the bytecode format.", _count),
        _rare("mlir-elide-elementsattrs-if-larger=N", "Leave out constants of more than N elements.", _count),
        _rare("mlir-elide-resource-strings-if-larger=N", "Leave out resources of more than N characters.", _count),
        _rare("mlir-pretty-debuginfo", "Print locations for people, not for the parser."),
        _rare("mlir-print-local-scope", "Print without aliases."),
        _rare("mlir-print-skip-regions", "Print without regions."),
        _rare("mlir-use-nameloc-as-prefix", "Name values after their locations."),
        _rare("mlir-print-assume-verified", "Accepted; verified IR is never verified again for printing."),
    ],
    "Finding out what went wrong": [
        Flag("explain=CODE", "Explain a diagnostic, such as T0101.", str),
        Flag("summary", "Print each layer's shape, parameters, arithmetic and live memory, and the IR only with -o."),
        Flag("json", "Print that summary as JSON."),
        Flag("list-unsupported", "List the ops that block each backend."),
        Flag("check-numerics", "Check that no pass changes the results."),
        Flag("inputs=FILE", "Inputs for that check; see also --rtol, --atol.", _path),
        Flag("allow-unchecked", "Only warn where that check cannot be made."),
        Flag("report=FILE.html", "Write a page with each pass's time and diff.", _path),
        Flag("run-reproducer", "Run the pipeline that the input holds."),
        Flag("repro-dir=DIR", "Write reproducers here; --no-repro writes none.", _path),
        Flag("verify-diagnostics[=MODE]", "Check expected-* comments.", _one_of("all", "only-expected", **{"": "all"})),
        Flag("error-format=FORMAT", "text, or json for one object a line.", _one_of("text", "json", human="text")),
        Flag("color[=WHEN]", "auto, always or never.", _color),
        _rare("rtol=NUMBER", "The relative tolerance of --check-numerics.", _tolerance),
        _rare("atol=NUMBER", "The absolute tolerance of --check-numerics.", _tolerance),
        _rare("no-repro", "Write no reproducer after a failure."),
        _rare("mlir-pass-pipeline-crash-reproducer=FILE", "Write the reproducer of a failure here.", _path),
        _rare("mlir-pass-pipeline-local-reproducer", "Put only the failing pass and its input in the reproducer."),
        _rare("mlir-generate-reproducer=FILE", "Write a reproducer, whether or not the run fails.", _path),
        _rare(
            "mlir-diagnostic-verbosity-level=LEVEL",
            "Show only errors, also warnings, or also remarks.",
            _one_of("errors", "warnings", "remarks"),
        ),
        _rare("mlir-disable-diagnostic-notes", "Show no notes."),
        _rare("mlir-print-op-on-diagnostic", "With =false, do not print the op in a note."),
    ],
    "Watching the passes": [
        Flag("mlir-print-ir-after=PASSES", "Dump the IR after these; also -before.", str, repeats=True),
        Flag("mlir-print-ir-after-all", "Dump the IR after each pass; also -before-all."),
        Flag("mlir-print-ir-after-failure", "Dump the IR only after a pass that fails."),
        Flag("mlir-timing", "Report the time of each pass."),
        Flag("mlir-print-ir-before=PASSES", "Dump the IR before these passes.", str, repeats=True, common=False),
        _rare("mlir-print-ir-before-all", "Dump the IR before each pass."),
        _rare("mlir-print-ir-after-change", "Leave out the dumps after passes that changed nothing."),
        _rare("mlir-print-ir-module-scope", "Dump the whole module, also for a function pass."),
        _rare("mlir-print-ir-tree-dir=DIR", "Write the dumps as files in this folder.", _path),
        _rare("mlir-timing-display=FORM", "tree or list.", _one_of("tree", "list")),
        _rare("mlir-output-format=FORMAT", "The format of the timing report: text or json.", _one_of("text", "json")),
        _rare("mlir-pass-statistics", "Report what each pass counted."),
        _rare("print-near-misses", "Say where a rule nearly fits, and why it does not."),
        _rare("mlir-pass-statistics-display=FORM", "pipeline or list.", _one_of("pipeline", "list")),
    ],
    "About": [
        Flag("help", "Show the common flags, or the help of the passes given."),
        Flag("help-hidden", "Show all flags."),
        Flag("version", "Show our version and torch-mlir's."),
        Flag("completion=SHELL", "Print a script for bash, zsh or fish to source.", _one_of("bash", "zsh", "fish")),
        _rare("complete=WORD", "List the flags and passes that start like this word.", str),
        _rare("show-dialects", "List the dialects."),
    ],
}
FLAGS = {flag.name: flag for flags in SECTIONS.values() for flag in flags}
ALIASES = {"h": "help", "help-list": "help", "help-list-hidden": "help-hidden", "jobs": "j", "p": "pass-pipeline"}
# These once had no `mlir-` in front.
_OLD_PREFIXES = ("print-ir-", "pass-pipeline-", "pass-statistics")
# The flags of `torch-mlir-opt` that cannot be honoured.
_BY_REASON = {
    "MLIR's Python bindings do not offer this setting": """
        elide-resource-data-from-bytecode emit-bytecode-producer mlir-print-elementsattrs-with-hex-if-larger
        mlir-print-unique-ssa-ids mlir-print-value-users mlir-print-stacktrace-on-diagnostic
        mlir-very-unsafe-disable-verifier-on-parsing""",
    "dialects cannot be added; `--allow-unregistered-dialect` accepts their ops": "irdl-file load-dialect-plugin",
    "MLIR's Python bindings do not offer actions; `--mlir-timing` and `--report` show each pass": """
        log-actions-to log-mlir-actions-filter profile-actions-to mlir-debug-counter mlir-print-debug-counter
        mlir-enable-debugger-hook""",
    "MLIR's Python bindings do not offer optimization remarks": """
        remark-format remark-policy remarks-filter remarks-filter-analyse remarks-filter-failed remarks-filter-missed
        remarks-filter-passed remarks-output-file""",
    "it is a setting of LLVM, which `torchopt` does not run": """
        always-rename-promoted-locals crash-diagnostics-dir debug-counter debug-counter-break-on-last
        disable-i2p-p2i-opt disable-symbolication elide-all-zero-branch-weights enable-fs-discriminator
        import-constants-with-refs info-output-file non-global-value-max-name-size opt-bisect opt-bisect-limit
        opt-bisect-verbose opt-disable
        pass-remarks pass-remarks-analysis pass-remarks-missed pick-merged-source-locations preserve-ll-uselistorder
        print-addrspace-name print-all-options print-debug-counter print-debug-counter-queries print-inst-addrs
        print-inst-debug-locs print-options print-prof-data profcheck-disable-metadata-fixes propagate-attrs
        remarks-section rng-seed sort-timers stats stats-json track-memory use-constant-int-for-fixed-length-splat
        use-constant-int-for-scalable-splat use-dereferenceable-at-point-semantics""",
}
REFUSED = {name: reason for reason, names in _BY_REASON.items() for name in names.split()}


class Arguments(NamedTuple):
    values: dict[str, Any]  # by the flag's name, for the flags that were given
    inputs: list[str]
    passes: list[Element]  # every other flag, in order
    response_files: list[str]


def parse_arguments(words: Sequence[str]) -> Arguments:
    found = Arguments({}, [], [], [])
    pending = _with_response_files(words, found.response_files)
    for word in pending:
        if word == "--":
            found.inputs.extend(pending)
        elif word == "-" or not word.startswith("-"):
            found.inputs.append(word)
        else:
            word = f"-j={word[2:]}" if word.startswith("-j") and word[2:].isdigit() else word
            name, equals, text = word.removeprefix("-").removeprefix("-").partition("=")
            name = "mlir-" + name if name.startswith(_OLD_PREFIXES) and "mlir-" + name in FLAGS else name
            if flag := FLAGS.get(ALIASES.get(name, name)):
                value = _value_of(flag, text if equals else next(pending, None) if flag.needs_value else flag.bare)
                found.values[flag.name] = [*found.values.get(flag.name, ()), value] if flag.repeats else value
            else:
                found.passes.append(_pass_flag(word, name, text))
    return found


def spelt(name: str) -> str:
    """A flag's name or form as people write it."""
    return "-" + name.replace("=", " ") if name[1:2] in ("", "=") else f"--{name}"


def _value_of(flag: Flag, text: str | None) -> Any:
    if text is None:
        raise UsageError(f"`{spelt(flag.name)}` needs a value: `{spelt(flag.form)}`")
    try:
        return flag.convert(text)
    except ValueError as expected:
        raise UsageError(f"the value of `{spelt(flag.name)}` must be {expected}, not `{text}`") from None


def _pass_flag(word: str, name: str, options: str) -> Element:
    element = Element(name, options.strip())
    try:
        if parse_pipeline(str(element)) == (element,):
            return element
    except ValueError:
        pass
    if "{" in name and "(" not in name and word.endswith("}"):
        raise UsageError(f"a flag takes its options after `=`: write `--{word[:-1].lstrip('-').replace('{', '=', 1)}`")
    raise UsageError(f"`{word}` is neither a flag nor a pass with options; a pipeline goes in `--pass-pipeline`")


def _with_response_files(words: Sequence[str], read: list[str], outer: tuple[str, ...] = ()) -> Iterator[str]:
    """`@FILE` stands for the words in that file, if there is one."""
    import os

    for word in words:
        if word.startswith("@") and os.path.isfile(word[1:]):
            import shlex

            if (path := os.path.realpath(word[1:])) in outer:
                raise UsageError(f"the response file `{word[1:]}` names itself")
            read.append(word[1:])
            try:
                with open(path, encoding="utf-8-sig") as file:
                    inner = shlex.split(file.read(), comments=True)
            except ValueError as error:
                raise UsageError(f"the response file `{word[1:]}` cannot be read: {error}") from None
            yield from _with_response_files(inner, read, (*outer, path))
        else:
            yield word
