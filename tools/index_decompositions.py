"""Write `passes/decompositions/index.tsv`, which says in which module each op's decomposition is."""

import argparse
import sys
import traceback
from pathlib import Path

from torchopt._rewrite import decompositions

HEADER = "# Written by tools/index_decompositions.py: op, module, and when it applies.\n"


class Recorder(dict):
    """A table that notes which module's import added each op. Its function may come from a shared helper."""

    rows: list[str] = []

    def __setitem__(self, name, found):
        importing = next(frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "<module>")
        module = Path(importing.f_code.co_filename).stem
        self.rows.append(f"{name}\t{module}\t{'on-demand' if found.on_demand else 'eager'}\n")
        super().__setitem__(name, found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if the index is out of date")
    options = parser.parse_args()
    decompositions._TABLE = Recorder()
    decompositions.all_decompositions()
    index, text = Path(decompositions.index_path()), HEADER + "".join(sorted(Recorder.rows))
    if not options.check:
        index.write_text(text)
    elif index.read_text() != text:
        sys.exit("the index is out of date: run tools/index_decompositions.py")


if __name__ == "__main__":
    main()
