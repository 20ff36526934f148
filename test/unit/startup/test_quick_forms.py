"""Our cheaper named tuples and imports must behave as the standard ones do."""

import copy
import os
import pickle
import subprocess
import sys
import typing

import pytest

from torchopt._facts.tables import rows_starting
from torchopt._startup import tuples


class Ours(tuples.NamedTuple):
    name: str
    size: int = 1

    @property
    def twice(self):
        return 2 * self.size


class Standard(typing.NamedTuple):
    name: str
    size: int = 1


@pytest.mark.parametrize(
    "use",
    [
        lambda kind: (kind("a"), kind("a", 2), kind(size=3, name="b"), kind._make("xy")),
        lambda kind: (kind("a")._replace(size=5), kind("a")._asdict(), kind._fields, kind._field_defaults),
        lambda kind: (kind("a").name, hash(kind("a")), repr(kind("a")).removeprefix(kind.__name__)),
        lambda kind: [(type(x) is kind, x) for x in (pickle.loads(pickle.dumps(kind("a"))), copy.deepcopy(kind("b")))],
    ],
)
def test_a_named_tuple_agrees_with_the_standard_one(use):
    assert use(Ours) == use(Standard)
    assert Ours("a", 4).twice == 8


@pytest.mark.parametrize(("values", "named"), [((), {}), ("abc", {}), ("a", {"name": "b"}), ("a", {"other": 1})])
def test_a_named_tuple_rejects_wrong_fields(values, named):
    with pytest.raises(TypeError, match="Ours.. takes name, size"):
        Ours(*values, **named)


def test_a_changed_source_is_never_run_from_its_old_bytecode(tmp_path):
    program = (
        "import sys, torchopt; from torchopt._startup.imports import import_quickly; import_quickly();"
        "torchopt.__path__.insert(0, sys.argv[1]); from torchopt.extra import part; print(part.VALUE, part.__file__)"
    )
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    (folder := tmp_path / "extra").mkdir()
    (folder / "__init__.py").touch()
    for value, changed in ((1, 1000), (1, 1000), (2, 1001), (30, 1001)):
        (source := folder / "part.py").write_text(f"VALUE = {value}")
        os.utime(source, (changed, changed))
        shown = subprocess.check_output([sys.executable, "-c", program, tmp_path], env=environment, text=True)
        assert shown.strip() == f"{value} {source}"
    assert len([*folder.glob("__pycache__/part.*.pyc")]) == 1


def test_a_table_gives_the_rows_with_a_prefix(tmp_path):
    (table := tmp_path / "table.tsv").write_bytes(b"# a heading\na\t1\na.b\t2\r\nb\t3\n")
    assert [*rows_starting(str(table))] == [["a", "1"], ["a.b", "2"], ["b", "3"]]
    assert [[row[1] for row in rows_starting(str(table), key)] for key in ("a\t", "a", "b\t", "c", "0")] == [
        ["1"], ["1", "2"], ["3"], [], []
    ]  # fmt: skip
