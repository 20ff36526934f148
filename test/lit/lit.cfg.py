"""Configures lit: `lit test/lit`.

RUN lines may use the `torchopt` commands, `FileCheck`, `not COMMAND`, `%exits STATUS COMMAND`, `%python` and
`%examples`.
"""

import os
import shlex
import sys

import lit.formats

config = globals()["config"]
here = os.path.dirname(os.path.abspath(__file__))
root = os.path.dirname(os.path.dirname(here))
python = shlex.quote(sys.executable)

config.name = "torchopt"
config.test_format = lit.formats.ShTest()  # lit's own shell, in which `not` is built in
config.suffixes = [".mlir", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = here
config.test_exec_root = os.path.join(root, "build", "lit")

config.environment["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
config.environment["TORCHOPT_REPRO_DIR"] = os.path.join(config.test_exec_root, "reproducers")

config.substitutions += [
    (r"\bFileCheck\b", "filecheck"),
    ("%exits", f"{python} -S {shlex.quote(os.path.join(here, 'Inputs', 'exits.py'))}"),
    ("%python", python),
    ("%examples", shlex.quote(os.path.join(root, "examples"))),
]
