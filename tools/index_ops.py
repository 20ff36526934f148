"""Write `src/torchopt/_ops/index.tsv`, which says in which module each op's record is."""

import argparse
import importlib
import pkgutil
import sys
from pathlib import Path

from torchopt import _ops
from torchopt._rules import registry

HEADER = "# Written by tools/index_ops.py: each op, and the module of its record.\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if the index is out of date")
    options = parser.parse_args()
    for module in pkgutil.walk_packages(_ops.__path__, "torchopt._ops."):
        importlib.import_module(module.name)
    rows = [f"{name}\t{home.removeprefix('torchopt._ops.')}\n" for name, home in sorted(registry.homes.items())]
    index, text = Path(registry.INDEX_PATH), HEADER + "".join(rows)
    if not options.check:
        index.write_text(text)
    elif index.read_text() != text:
        sys.exit("the index is out of date: run tools/index_ops.py")


if __name__ == "__main__":
    main()
