"""The lists of expected refusals in `test/unit/refusals/`. A new refusal fails a test, and so does one that went away.

`pytest --rewrite-refusals` runs the tests that use the lists, and makes the lists say what those tests find.
"""

import fcntl
import functools
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "refusals"


@functools.cache
def listed(table):
    """The cases in a list. A case is a tuple of words, such as an op, a dtype and a sample."""
    path = FOLDER / f"{table}.txt"
    return _cases(path.read_text() if path.exists() else "")


def _cases(text):
    return {tuple(line.split()) for line in text.splitlines()}


def rewrite(table, outcomes):
    """Updates the lines of the cases that were tried, and keeps all others."""
    if all(bool(reason) == (case in listed(table)) for case, reason in outcomes.items()):
        return
    with open(FOLDER / f"{table}.txt", "a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # other test workers write it too
        file.seek(0)
        cases = _cases(file.read()) - outcomes.keys() | {case for case, reason in outcomes.items() if reason}
        file.truncate(0)
        file.writelines(" ".join(case) + "\n" for case in sorted(cases))
    listed.cache_clear()


def check(table, outcomes):
    """`outcomes` maps each case that was tried to why it was refused, or to None if it was not."""
    surprises = [
        f"{' '.join(case)} is " + (f"refused: {reason}" if reason else "no longer refused")
        for case, reason in outcomes.items()
        if bool(reason) != (case in listed(table))
    ]
    advice = f"If that is meant, run this test with --rewrite-refusals to update refusals/{table}.txt."
    assert not surprises, "\n".join([*surprises, advice])
