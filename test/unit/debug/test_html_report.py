"""`--report`."""

import base64
import re
import zlib
from pathlib import Path

import pytest
from command import CRASHES_THE_LIBRARY, FRONTEND, REFUSED, function, torchopt, write
from hypothesis import given, settings
from hypothesis import strategies as st

from torchopt._debug.report_diff import diff, read_lines

pytestmark = pytest.mark.usefixtures("in_scratch_folder")


def page(text, *arguments, name="f.mlir"):
    torchopt(write(name, text), "--report=report.html", *arguments)
    html = Path("report.html").read_text()
    return re.sub(r'data-packed="([^"]*)">', lambda m: ">" + zlib.decompress(base64.b64decode(m[1])).decode(), html)


def test_each_pass_has_its_op_count_and_diff():
    html = page(function("silu"), "-cse", "-torch-decompose-complex-ops")
    assert re.search(r'href="#pass1">cse</a>.*?ms</td><td>4</td><td></td>', html)
    assert re.search(r'<del><a href="#input-2">2</a>-[^<]*torch.aten.silu', html)
    assert re.search(r'<ins><a href="#input-2">2</a>\+[^<]*torch.aten.sigmoid', html)


@pytest.mark.parametrize(
    "text, flag, line, message",
    [(REFUSED, FRONTEND, 3, "unknown operator"), (function("relu", "no_such_op"), "-cse", 3, "no_such_op")],
)
def test_an_error_links_to_its_line(text, flag, line, message):
    html = page(text, flag)
    assert re.search(f'<a href="#input-{line}">f.mlir:{line}:\\d+</a>.*{message}', html)
    assert f'id="input-{line}" class=blamed' in html


def test_a_crash_still_gives_a_page():
    html = page(CRASHES_THE_LIBRARY, "-cse", "-torch-decompose-complex-ops")
    assert 'id="pass2" data-failed' in html and "crashed with" in html


@pytest.mark.parametrize("length", [1, 1200])
def test_text_stays_text(length):
    text = function(*["relu"] * length, "x.</pre><script>alert(1)</script>") + "// <img src=x>"
    html = page(text, "-torch-decompose-complex-ops", FRONTEND, name='<img src="y">.mlir')
    assert "<img" not in html and html.count("<script>") == 1 and "&lt;script&gt;alert(1)" in html


def test_renumbering_is_no_change_but_rewiring_is():
    def changes(new):
        old = "%0 = a %arg0\n%1 = b %arg0\n%2 = c %1\nreturn %2"
        return [mark + line.text for mark, line in diff(read_lines(old), read_lines(new)) if mark != " "]

    assert changes("%0 = b %arg0\n%1 = c %0\nreturn %1") == ["-%0 = a %arg0"]
    assert changes("%0 = a %arg0\n%1 = b %arg0\n%2 = c %0\nreturn %2") == ["-%2 = c %1", "+%2 = c %0"]


@settings(max_examples=25)
@given(*[st.lists(st.sampled_from("abcde"), max_size=12)] * 2, st.sampled_from([1, 40]))
def test_a_diff_holds_both_sides(old, new, repeats):
    old, new = old * repeats, new * repeats
    marked = diff(read_lines("\n".join(old)), read_lines("\n".join(new)))
    assert [line.text for mark, line in marked if mark != "+"] == old
    assert [line.text for mark, line in marked if mark != "-"] == new
