"""What `torchopt` prints about passes. All of it comes from their declarations, so a new pass needs nothing here."""

from __future__ import annotations

import re
import shlex
import textwrap

from torchopt._cli.checks import unknown_flag
from torchopt._core.passes.syntax import Element
from torchopt._driver.plan.catalog import all_entries, describe_library_pass
from torchopt._driver.plan.library import Entry, OptionEntry, knows
from torchopt._driver.plan.planner import make_plan

_ORIGINS = {"torchopt": "ours", "plugin": "plugin", "library": "library"}
_WIDTH = 110


def passes_text(upstream: bool) -> str:
    entries = sorted(all_entries(upstream), key=lambda entry: list(_ORIGINS).index(entry.origin))
    lines = []
    for title, are_passes in (("Passes:", True), ("Pass Pipelines:", False)):
        lines.append(title)
        for entry in entries:
            if bool(entry.class_name) == are_passes:
                lines.append(f"  --{entry.name:<54} [{_ORIGINS[entry.origin]}] {entry.summary}")
                for option in entry.options:
                    setting = f"{option.name}={option.default}"
                    lines.append(f"      {setting:<52} {option.help}".rstrip())
    return "\n".join(lines) + "\n"


def pass_help(name: str, upstream: bool) -> str:
    entry = next((each for each in all_entries(upstream) if each.name == name), None)
    if entry is None and not knows(name):
        raise unknown_flag(name)
    entry = entry or describe_library_pass(name)
    kind = "pass" if entry.class_name else "pipeline"
    sections = [f"--{name} [{_ORIGINS[entry.origin]}, {kind}]", _wrapped(entry.summary, 2), entry.details]
    if entry.options:
        rows = [f"  {option.name}={option.default}\n{_wrapped(option.help, 6)}".rstrip() for option in entry.options]
        sections.append("\n".join(["Options, with their defaults:", *rows]))
    sections.append("\n  ".join(["Examples:", *_examples(entry, upstream)]))
    return "\n\n".join(filter(None, sections)) + "\n"


def _wrapped(text: str, indent: int) -> str:
    return textwrap.indent(textwrap.fill(text, _WIDTH - indent, break_on_hyphens=False), " " * indent)


def _examples(entry: Entry, upstream: bool) -> list[str]:
    """As a flag and in a pipeline, which shows the nesting that the pass needs."""
    command = ["torchopt", "model.mlir", "--upstream"] if upstream else ["torchopt", "model.mlir"]
    element = Element(entry.name, _example_setting(entry.options[0]) if entry.options else "")
    flag = f"--{entry.name}={element.options}".removesuffix("=")
    plan = make_plan(entry.name if entry.class_name else str(element), upstream=upstream)
    pipeline = f"{plan.anchor}({plan.written[0]._replace(options=element.options).text})"
    return [shlex.join([*command, flag]), f"{shlex.join(command)} --pass-pipeline={shlex.quote(pipeline)}"]


def _example_setting(option: OptionEntry) -> str:
    """The other value of a switch, a value that the help names, the default, or else a word to replace."""
    if option.default in ("true", "false"):
        return f"{option.name}={'false' if option.default == 'true' else 'true'}"
    if named := re.search(r"(?:such as|One of:) ([\w.-]*\w)", option.help):
        return f"{option.name}={named[1]}"
    return f"{option.name}={option.default.strip('{}') or option.name.upper()}"
