"""Importing a saved program runs none of its code. Each payload here would only make a folder."""

import io
import json
import os
import zipfile
from pathlib import Path

import jit
import pytest
import torch
from click.testing import CliRunner
from torch import nn

from torchopt._cli.import_model import main

pytestmark = [pytest.mark.usefixtures("in_scratch_folder"), pytest.mark.filterwarnings("ignore")]
MARK = "__import__('os').mkdir('marker')"


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.shift = nn.ModuleDict({"a b-c": nn.Linear(2, 2)}), torch.ones(2)

    def forward(self, x, extra, mode="fast"):
        y = self.layers["a b-c"](x) + self.shift + extra["k y"]
        return {"half": torch.einsum("ij->ji", y)[:, : x.size(0) // 2]}


class Marker:
    def __reduce__(self):
        return os.mkdir, ("marker",)


def pickled_marker():
    torch.save(Marker(), data := io.BytesIO())
    return data.getvalue()


@pytest.fixture(scope="module")
def members():
    args, shapes = (torch.ones(6, 2), {"k y": torch.ones(2)}, "fast"), ({0: torch.export.Dim.AUTO}, {"k y": None}, None)
    torch.export.save(torch.export.export(Net(), args, dynamic_shapes=shapes), data := io.BytesIO())
    with zipfile.ZipFile(data) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def imported(members, *flags):
    with zipfile.ZipFile("net.pt2", "w") as archive:
        for name, data in members.items():
            archive.writestr("net/" + name, data)
    return CliRunner().invoke(main, ["net.pt2", *flags], catch_exceptions=False)


def replaced(members, member, old, new):
    assert old.encode() in members[member]
    return members | {member: members[member].replace(old.encode(), new.encode())}


def assert_refused(result, reason):
    assert result.exit_code == 1 and reason in result.output and "--trust" in result.output, result.output
    assert not Path("marker").exists()


def test_an_ordinary_archive_needs_no_trust(members):
    result = imported(members, "--check-numerics", "-o", "net.mlir")
    assert (result.exit_code, result.output) == (0, "") and "torch.aten.einsum" in Path("net.mlir").read_text()


def test_a_pickle_runs_only_if_the_file_is_trusted(members):
    marked = members | {"data/sample_inputs/model.pt": pickled_marker()}
    assert_refused(imported(marked), "mkdir")
    imported(marked, "--trust")
    assert Path("marker").exists()


@pytest.mark.parametrize(
    ("folder", "changes", "reason"),
    [
        ("weights", {"use_pickle": True, "path_name": "weight_9"}, "mkdir"),
        ("constants", {"use_pickle": True, "path_name": "tensor_9"}, "mkdir"),
        ("constants", {"use_pickle": True, "path_name": "opaque_obj_9"}, "pickled object"),
    ],
)
def test_pickled_weights_and_constants(members, folder, changes, reason):
    name = f"data/{folder}/model_{folder}_config.json"
    config = json.loads(members[name])
    next(iter(config["config"].values())).update(changes)
    added = {name: json.dumps(config), f"data/{folder}/{changes['path_name']}": pickled_marker()}
    assert_refused(imported(members | added), reason)


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ("Integer(2)", f"Integer(2 or {MARK})", "expr_str"),
        ("Integer(2)", f'Add(\\"{MARK}\\")', "expr_str"),
        ('"guards_code": [', f'"guards_code": ["{MARK}", ', "guards_code"),
        ("torch.ops.aten.add.Tensor", "torch.os.mkdir", "target"),
        ("torch.ops.aten.add.Tensor", "torch.ops.aten.from_file.default", "target"),
        ('"name": "x"', f'"name": "x={MARK}"', "name"),
        ('"forward_arg_names": ["x"', f'"forward_arg_names": ["x={MARK}"', "forward_arg_names"),
        ('"as_string": "fast"', f'"as_string": "\' or {MARK} or \'"', "as_string"),
        ('"tensor_constant_name": "shift"', f'"tensor_constant_name": "a\\", {MARK}, \\""', "tensor_constant_name"),
        (r"\\\"k y\\\"", r"{\\\"__enum__\\\": 1, \\\"fqn\\\": \\\"this:s\\\"}", "in_spec"),
    ],
)
def test_strings_that_would_be_evaluated(members, old, new, key):
    assert_refused(imported(replaced(members, "models/model.json", old, new), "--check-numerics"), f"its `{key}`")


def test_compiled_libraries_and_other_programs_are_not_loaded(members):
    others = {"data/aotinductor/model/model.so": b"\0", "models/b.json": b"{}", "data/sample_inputs/b.pt": b""}
    assert imported(members | others).exit_code == 0


def test_a_program_is_chosen_by_name(members):
    def named(new):
        return {name.replace("/model", f"/{new}"): data for name, data in members.items()}

    assert imported(named("encoder")).exit_code == 0
    both = named("encoder") | named("decoder")
    assert "it has `encoder`, `decoder`" in imported(both).output
    assert imported(both, "--program", "decoder").exit_code == 0


class Restored(nn.Module):
    def forward(self, x):
        return x + 1

    @torch.jit.export
    def __getstate__(self) -> tuple[int, bool]:
        return 0, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[int, bool]) -> None:
        torch.save(torch.ones(1), "marker")
        self.training = state[1]


def test_torchscript_is_not_restored_by_its_own_code():
    jit.save(jit.script(Restored()), "net.pt")
    assert_refused(CliRunner().invoke(main, ["net.pt", "--input", "2xf32"]), "__setstate__")
    assert CliRunner().invoke(main, ["net.pt", "--input", "2xf32", "--trust"]).exit_code == 0
    assert Path("marker").exists()
