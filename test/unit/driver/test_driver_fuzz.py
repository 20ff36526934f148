"""The parsers that we wrote raise only their own errors, whatever they are given."""

import contextlib

from hypothesis import given, settings
from hypothesis import strategies as st

from torchopt._cli.flags import FLAGS, UsageError, parse_arguments
from torchopt._core.diagnostics.expectations import verify
from torchopt._core.diagnostics.records import Diagnostic, Position
from torchopt._core.diagnostics.render import Renderer
from torchopt._core.passes.syntax import PipelineError, parse_list, parse_options, parse_pipeline, quote
from torchopt._driver.plan.planner import make_plan
from torchopt._driver.reading import nesting, repairs
from torchopt._driver.reading.chunks import split_source
from torchopt._driver.reproducers.resources import quote_string, split_resources, unquote_string, with_resources

quick = settings(max_examples=120)


def soup(*words):
    """Text made of these words and of any characters."""
    return st.lists(st.sampled_from(words * 4) | st.text(max_size=2), max_size=14).map("".join)


PIPELINES = soup(
    *"(){},='\" ", "builtin.module(", "func.func(", "any(", "cse", "canonicalize{", "top-down=",
    "torch-decompose{", "legal-ops=", "torch-backend-to-tosa-backend-pipeline", "\udcff",
)  # fmt: skip
IR = soup(
    "\n", "\r\n", "```", "// -----", "// IR Dump After X", "func @f", "module {", "}", '"', "\\", "loc(#loc1)",
    "#loc1 = ", "!torch.list<", "!torch.int>", "\u00a0", "\ufeff", "\x1b[0m", "(", "->", "{-#", "#-}",
    "external_resources: {", "a: {", 'b: "c"',
).map(str.encode)  # fmt: skip


@quick
@given(PIPELINES, st.booleans())
def test_a_pipeline_is_refused_or_its_expansion_is_stable(text, upstream):
    with contextlib.suppress(PipelineError):
        elements = parse_pipeline(text)
        assert parse_pipeline(",".join(element.indented() for element in elements)) == elements
    try:
        plan = make_plan(text, upstream=upstream)
    except PipelineError:
        return
    assert make_plan(str(plan.expansion)).expansion == make_plan(plan.text, upstream=upstream).expansion


@quick
@given(st.lists(st.text("ab =,'\"./", min_size=1).filter(str.strip), min_size=1))
def test_quoted_option_values_come_back(items):
    ((key, value),) = parse_options(f"key={{{','.join(map(quote, items))}}}")
    assert (key, list(parse_list(value))) == ("key", items)


@quick
@given(st.lists(soup("-", "--", "=", "1", "e9", "j", "{", "cse", *FLAGS) | st.sampled_from([f"-{f}" for f in FLAGS])))
def test_flags_are_read_or_refused(words):
    with contextlib.suppress(UsageError):
        arguments = parse_arguments(words)
        assert set(arguments.values) <= set(FLAGS) and set(arguments.inputs) <= set(words)


@quick
@given(IR.filter(lambda text: b"\0" not in text[:2]))  # which would make it UTF-16
def test_repairs_keep_the_number_of_lines(text):
    lines = repairs.as_utf8(text).rstrip().count(b"\n")
    for repaired, _ in repairs.candidates(text):
        assert lines <= repaired.count(b"\n") <= repairs.as_utf8(text).count(b"\n")


@quick
@given(IR)
def test_each_chunk_is_where_it_says(text):
    for chunk in split_source("a", text, b"// -----")[0]:
        line, column = chunk.start if chunk.start[0] else (1, 1)
        assert b"\n".join(text.split(b"\n")[line - 1 :])[column - 1 :].startswith(chunk.data)
    assert nesting.too_deep_at(text) is None and not nesting.might_be_too_deep(text)


@quick
@given(IR, st.text())
def test_resources_come_back(text, value):
    split_resources(text)
    groups = {"tool": {"key": quote_string(value)}}
    assert split_resources(with_resources(b"module {\n}\n", groups)) == (b"module {\n}\n", groups)
    assert unquote_string(quote_string(value)) == value


@quick
@given(soup("expected-error", "expected-note-re ", "@+1", "@below", "@-9", " {{", "}}", "\n", "(", "[", "x", "*", "{9"))
def test_expectations_end_in_problems_that_can_be_shown(text):
    emitted = Diagnostic("warning", "T0002", "x", ((Position("a", 1, 1),),))
    problems = verify("a", text, [emitted])
    renderer = Renderer("a", text.encode)
    assert problems and all(renderer.plain(problem).startswith("a:") for problem in problems)
