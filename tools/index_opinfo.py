"""Writes `test/unit/support/samples/opinfo_index.tsv`: the aten overloads that each of PyTorch's OpInfo entries tests.

It runs every entry, which takes a minute. With the index, a test records only the entries that it needs.
"""

import argparse
import sys
from pathlib import Path

sys.path.extend(str(Path(__file__).parents[1] / "test/unit/support" / folder) for folder in ("", "samples"))

import aten_samples
import torch
from stamps import stamp

MAX_ENTRIES_PER_OP = 4
DTYPES = (torch.float32, torch.int64, torch.complex64, torch.bool)


def index_text():
    callers, rows = {}, {name: [] for name in aten_samples.entries()}
    for entry_name, entry in aten_samples.entries().items():
        dtype = next((dtype for dtype in DTYPES if dtype in entry.supported_dtypes("cpu")), None)
        for name in aten_samples.recorded(entry_name, dtype) if dtype else ():
            callers.setdefault(name, []).append(entry_name)
    for name, entry_names in sorted(callers.items()):
        for entry_name in closest(name, entry_names):
            rows[entry_name].append(name)
    header = f"# Written by tools/index_opinfo.py from {stamp('torch')}: an entry, and the overloads that it tests."
    return "\n".join([header, *("\t".join([entry_name, *names]) for entry_name, names in rows.items())]) + "\n"


def closest(name, entry_names):
    """Of the entries that call an overload, those named most like it."""
    base = name.split(".")[1].strip("_")
    named = [entry for entry in entry_names if base in entry.replace(".", "_")] or entry_names
    return sorted(named, key=lambda entry: (base not in entry.split("."), len(entry)))[:MAX_ENTRIES_PER_OP]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if the index is out of date")
    if not parser.parse_args().check:
        aten_samples.INDEX.write_text(index_text())
    elif aten_samples.INDEX.read_text() != index_text():
        sys.exit("the index is out of date: run tools/index_opinfo.py")
