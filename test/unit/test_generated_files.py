"""Each generated table names the versions that it came from, and is what its tool would write now."""

import subprocess
import sys
from pathlib import Path

import aten_samples
import pytest
import refusals
from operator_sweep import TARGETS
from stamps import has_default_torch, stamp

ROOT = Path(__file__).parents[2]
COVERAGE = ROOT / "docs" / "coverage.md"

on_the_default_torch = pytest.mark.skipif(not has_default_torch(), reason="the tables come from another torch")


def source_file(name):
    (path,) = [*(ROOT / "src" / "torchopt").rglob(name), *(ROOT / "passes").rglob(name)]
    return path


def tool(name, *arguments):
    subprocess.run([sys.executable, ROOT / "tools" / name, *arguments], check=True)


@on_the_default_torch
@pytest.mark.parametrize(
    ("path", "packages"),
    [
        (source_file("schemas.tsv"), ["torch", "torch-mlir"]),
        (source_file("library_passes.tsv"), ["torch-mlir"]),  # test_peer_agreement.py checks its rows
        (aten_samples.INDEX, ["torch"]),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_table_comes_from_the_installed_versions(path, packages):
    assert f" {stamp(*packages)}:" in path.read_text().partition("\n")[0]


@on_the_default_torch
def test_the_coverage_page_comes_from_the_installed_versions():
    assert f"with {stamp('torch', 'torch-mlir')}." in COVERAGE.read_text()


def test_the_schemas_are_current():
    tool("generate_schemas.py", "--check" if has_default_torch() else "--compatible")


def test_the_table_of_onnx_ops_is_current():
    tool("index_onnx_ops.py", "--check")


def test_the_fits_are_current(thorough):
    tool("fit_special_functions.py", "--check", *([] if thorough else ["lgamma_large", "digamma_small"]))


@pytest.mark.thorough
@on_the_default_torch
def test_the_index_of_opinfo_is_current():
    tool("index_opinfo.py", "--check")


@pytest.mark.thorough
@pytest.mark.parametrize("consumer", TARGETS, ids=lambda consumer: consumer.name)
def test_the_coverage_page_counts_the_listed_refusals(consumer):
    (row,) = [line for line in COVERAGE.read_text().splitlines() if line.startswith(f"| {consumer.title} | torchopt")]
    assert int(row.split("|")[6]) == sum(case[1:] == ("float32", "0") for case in refusals.listed(consumer.name))
