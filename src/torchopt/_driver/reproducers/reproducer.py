"""The reproducer format: the IR, MLIR's `mlir_reproducer` resource, and our settings in a comment."""

from __future__ import annotations

import json
import os
import re
import shlex
from importlib.metadata import version
from typing import Any

from torchopt._driver.plan.planner import plan_of
from torchopt._driver.reading.repairs import as_utf8
from torchopt._driver.reproducers.resources import quote_string, split_resources, unquote_string, with_resources
from torchopt._driver.request import BYTECODE_MAGIC, Job, NumericCheck, Reading, ReproducerError, Source
from torchopt._version import VERSION

FORMAT = 1
_MARK = b"// torchopt-reproducer: "
_COMMENT = re.compile(rb"^" + re.escape(_MARK) + rb"(.*)\n", re.MULTILINE)
_NUMBER = (int, float)
_SETTINGS: dict[str, Any] = {
    "format": int, "upstream": bool, "plugins": list, "verify_each": bool, "time_limit": _NUMBER, "memory_limit": int,
    "check_numerics": bool, "inputs": str, "rtol": _NUMBER, "atol": _NUMBER, "allow_unchecked": bool,
    **dict.fromkeys(Reading._fields, bool),
}  # fmt: skip


def reproducer_text(job: Job) -> bytes:
    """`job.source` must be text. `job.numerics.inputs` is recorded as the name of a file beside the reproducer."""
    check = job.numerics or NumericCheck()
    optional = {
        "plugins": list(job.plugins),
        "time_limit": job.time_limit,
        "memory_limit": job.memory_limit,
        "check_numerics": job.numerics is not None,
        **check._replace(inputs=check.inputs and os.path.basename(check.inputs))._asdict(),
        **job.reading._asdict(),
    }
    settings = {"format": FORMAT, "torchopt": VERSION, "torch-mlir": version("torch-mlir"), "upstream": job.upstream}
    settings |= {key: value for key, value in optional.items() if value is not False and value not in (None, [])}
    if job.verify_each is not None:
        settings["verify_each"] = job.verify_each
    text, groups = split_resources(job.source.view()[:] if job.source.data is None else job.source.data)
    groups["mlir_reproducer"] = {
        "pipeline": quote_string(job.pipeline if job.reading.no_implicit_module else plan_of(job).text),
        "disable_threading": "true",
        "verify_each": "false" if job.verify_each is False else "true",
    }
    body = _COMMENT.sub(b"", text, 1).rstrip(b"\n") + b"\n"
    return _MARK + json.dumps(settings).encode() + b"\n" + with_resources(body, groups)


def job_from_reproducer(source: Source, upstream: bool = False) -> Job:
    """The job that a reproducer holds, but with no plugins and no hooks: see `named_plugins` and `Job.numerics`.

    `upstream` holds for a file that does not say. Raises `ReproducerError`.
    """
    text = _text_of(source)
    resource = split_resources(text)[1].get("mlir_reproducer", {})
    if not resource.get("pipeline", "").startswith('"'):
        raise ReproducerError(
            f"`{source.name}` is not a reproducer: it has no `mlir_reproducer` resource with a pipeline"
        )
    settings = _settings(source)
    numerics = None
    if settings.get("check_numerics"):
        inputs = settings.get("inputs")
        beside = inputs and os.path.join(os.path.dirname(source.name), os.path.basename(inputs))
        numerics = NumericCheck(
            beside, settings.get("rtol"), settings.get("atol"), settings.get("allow_unchecked", False)
        )
    return Job(
        source,
        unquote_string(resource["pipeline"]),
        upstream=settings.get("upstream", upstream),
        reading=Reading(*(settings.get(field, False) for field in Reading._fields)),
        numerics=numerics,
        verify_each=False if resource.get("verify_each") == "false" else settings.get("verify_each"),
        time_limit=settings.get("time_limit"),
        memory_limit=settings.get("memory_limit"),
        is_reproducer=True,
    )


def named_plugins(source: Source) -> list[str]:
    """The plugins that were loaded when the reproducer was written. A file must never cause code to be run."""
    return [str(name) for name in _settings(source).get("plugins", [])]


def _text_of(source: Source) -> Any:
    text = source.view()
    if text[:4] == BYTECODE_MAGIC:
        raise ReproducerError(f"`{source.name}` is bytecode, and a reproducer can be read only as text")
    return as_utf8(text) if isinstance(text, bytes) else text


def _settings(source: Source) -> dict[str, Any]:
    comment = _COMMENT.search(_text_of(source)[: 1 << 16])
    if comment is None:
        return {}
    try:
        settings = dict(json.loads(comment[1]))
    except (ValueError, TypeError, RecursionError):
        raise ReproducerError(f"the `torchopt-reproducer` comment of `{source.name}` is not a JSON object") from None
    if isinstance(settings.get("format"), int) and settings["format"] > FORMAT:
        raise ReproducerError(
            f"`{source.name}` is a reproducer of format {settings['format']}, and this version reads up to format "
            f"{FORMAT}; it was written by torchopt {settings.get('torchopt')}"
        )
    for key, kind in _SETTINGS.items():
        if key in settings and not isinstance(settings[key], kind):
            raise ReproducerError(f"the `torchopt-reproducer` comment of `{source.name}` has a wrong value for `{key}`")
    return settings


def command_for(path: str, job: Job) -> str:
    plugins = [f"--load-pass-plugin={os.path.abspath(name) if os.path.isfile(name) else name}" for name in job.plugins]
    return shlex.join(["torchopt", os.path.abspath(path), "--run-reproducer", *plugins])
