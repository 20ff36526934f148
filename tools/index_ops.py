"""Write the indexes that say in which module each op's record is, and each handler of the frontend."""

import argparse
import importlib
import pkgutil
import sys
from pathlib import Path

from torchopt import _frontend, _ops
from torchopt._core.facts import records
from torchopt._frontend import evaluator

HEADER = "# Written by tools/index_ops.py: each op, and the module of its {}.\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if an index is out of date")
    options = parser.parse_args()
    for package in (_ops, _frontend):
        for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
            importlib.import_module(module.name)
    handlers = {name: handler.__module__ for name, handler in evaluator.HANDLERS.items()}
    for path, what, package, homes in (
        (records.INDEX_PATH, "record", _ops, records.homes),
        (evaluator.INDEX_PATH, "handler", _frontend, handlers),
    ):
        rows = [f"{name}\t{home.removeprefix(package.__name__ + '.')}\n" for name, home in sorted(homes.items())]
        index, text = Path(path), HEADER.format(what) + "".join(rows)
        if not options.check:
            index.write_text(text)
        elif index.read_text() != text:
            sys.exit(f"{index.name} is out of date: run tools/index_ops.py")


if __name__ == "__main__":
    main()
