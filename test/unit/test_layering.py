"""Imports go one way, and the plain path stays light."""

import ast
import functools
import graphlib
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCE = ROOT / "src" / "torchopt"
# A package imports only from itself and from the rows above it.
LAYERS = [
    ["_version", "_compat"],
    ["_core"],
    ["_driver", "_frontend", "_backends"],
    ["api", "_runtime"],
    ["_ops", "_debug"],
    ["_importers"],
    ["_compile"],
    ["_cli", "__init__", "__main__"],
]
LAYER_OF = {name: level for level, names in enumerate(LAYERS) for name in names}


@functools.cache
def nodes_of(path):
    kinds = ast.If | ast.Import | ast.ImportFrom | ast.Attribute
    return [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, kinds)]


def imports_of(path):
    for node in nodes_of(path):
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            for inner in node.body:
                inner.names = []
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def package_of(path):
    return path.relative_to(SOURCE).parts[0].removesuffix(".py")


def test_imports_go_one_way():
    wrong = []
    for path in SOURCE.rglob("*.py"):
        own = package_of(path)
        for name in imports_of(path):
            top, _, rest = name.partition(".")
            other = rest.partition(".")[0]
            if top == "torchopt" and rest and other != own and LAYER_OF[other] >= LAYER_OF[own]:
                wrong.append(f"{path.name} imports {name}")
            if top in ("click", "rich") and own != "_cli":
                wrong.append(f"{path.name} imports {name}")
    assert not wrong


def test_only_the_entries_to_the_evaluator_and_the_legalizer_import_private_modules():
    entries = ("frontend/", "legalize/", "pipelines/backend.py")
    paths = [*(ROOT / "passes").rglob("*.py"), *(ROOT / "examples").rglob("*.py")]
    importers = {path for path in paths if any(name.startswith("torchopt._") for name in imports_of(path))}
    assert importers and not [path for path in importers if not any(entry in path.as_posix() for entry in entries)]


def test_no_test_module_imports_another():
    imported = {name.partition(".")[0] for path in (ROOT / "test").rglob("*.py") for name in imports_of(path)}
    assert not imported & {path.stem for path in (ROOT / "test").rglob("test_*.py")}


def test_the_interpreter_shares_no_rule_or_decomposition():
    shared = ("torchopt._core.facts.records", "torchopt._core.analysis", "torchopt._core.rewrite", "torchopt._ops")
    names = [name for path in (SOURCE / "_runtime" / "interpreter").rglob("*.py") for name in imports_of(path)]
    assert names and not [name for name in names if name.startswith(shared)]


@pytest.mark.parametrize("frontend", ["torchscript-module", "torch-function", "torchdynamo-export"])
def test_the_frontend_is_ours_and_imports_nothing_heavy(frontend):
    pipeline = (
        f"builtin.module({frontend}-to-torch-backend-pipeline,torch-backend-to-linalg-on-tensors-backend-pipeline)"
    )
    command = [Path(sys.executable).with_name("torchopt"), ROOT / "examples" / "net.mlir", f"-pass-pipeline={pipeline}"]
    done = subprocess.run(
        [sys.executable, "-Ximporttime", *command, "-dump-pass-pipeline"], capture_output=True, text=True
    )
    assert done.returncode == 0 and "linalg." in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "torchopt._frontend.specialize" in imported
    assert not imported & {"torch", "numpy._core", "rich", "click"}
    library_frontend = (
        "globalize",
        "global-slots",
        "calling-conv",
        "op-variants",
        "value-sem",
        "reify",
        "lower-to-backend",
    )
    assert "torch-specialize" in done.stderr and not [name for name in library_frontend if name in done.stderr]


def test_a_folder_holds_one_idea():
    folders = {path.parent for root in (SOURCE, ROOT / "passes") for path in root.rglob("*.py")}
    assert not [folder for folder in folders if len([*folder.glob("[!_]*.py")]) > 15]


def test_no_modules_or_folders_import_each_other():
    """Imports inside a function count too, but not those that only a type checker follows."""
    paths = {path.relative_to(SOURCE.parent).with_suffix("").parts: path for path in SOURCE.rglob("*.py")}
    needs = defaultdict(set)
    for module, path in paths.items():
        named = [tuple(name.split(".")) for name in imports_of(path)]
        for other in paths.keys() & {*named, *(name[:-1] for name in named)}:
            depth = len(os.path.commonprefix([module, other])) + 1
            needs[module[:depth]].add(other[:depth])
    assert len(needs) > 100
    graphlib.TopologicalSorter(needs).prepare()


def test_one_helper_forks():
    assert [path.name for path in SOURCE.rglob("*.py") if "os.fork(" in path.read_text()] == ["child.py"]


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_names_used(path):
    """Private modules of torch and the library, and any private attribute on their names or on their main classes."""
    for name in imports_of(path):
        if name.partition(".")[0] in ("torch", "torch_mlir") and any(map(is_private, name.split("."))):
            yield name
    for node in nodes_of(path):
        if isinstance(node, ast.Attribute) and is_private(node.attr):
            text = ast.unparse(node)
            is_of_torch = text.startswith(("torch.", "torch_mlir.")) or node.attr in attributes_of_torch()
            if is_of_torch and not text.startswith(("self.", "torch.ops.")):  # an op's name is no API of Python's
                yield text


@functools.cache
def attributes_of_torch():
    import torch

    module = torch.nn.Linear(1, 1)
    holders = [module, torch.fx.Node, torch.fx.Tracer, torch.export.ExportedProgram, torch.ScriptObject, torch.Tensor]
    names = {name for holder in holders for name in dir(holder)}
    return names | {"_c", "_schema", "_expr", "_guards_code"}  # which only an instance has


def test_private_apis_are_used_only_in_compat():
    paths = [*SOURCE.rglob("*.py"), *(ROOT / "passes").rglob("*.py")]
    used = [(path, name) for path in paths for name in private_names_used(path)]
    assert len(used) > 30
    assert [f"{path.name}: {name}" for path, name in used if path.parent.name != "_compat"] == []


def test_importing_us_leaves_the_bindings_whole():
    probe = "import torchopt.api; from torch_mlir import ir; assert ir.AttrBuilder.contains('I64ElementsAttr')"
    subprocess.run([sys.executable, "-c", probe], check=True)
