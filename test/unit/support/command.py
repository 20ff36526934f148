"""Runs `torchopt` for the tests of the driver, in a fork of the test process so that start-up is paid once."""

import os
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from torchopt._cli import checks, one_file, opt  # noqa: F401 (loaded before the forks)

TORCHOPT = str(Path(sys.executable).with_name("torchopt"))
FRONTEND = "-torch-function-to-torch-backend-pipeline"
TENSOR = "!torch.vtensor<[2],f32>"
DATA = Path(__file__).with_name("data")
COUNTER = """
func.func private @Net.forward(%self: !torch.nn.Module<"Net">,
    %x: !torch.tensor {torch.type_bound = !torch.vtensor<[2,2],f32>}) -> !torch.tuple<dict<str, tensor>, none, int> {
  %0 = torch.constant.int 0
  %1 = torch.constant.int 1
  %key = torch.constant.str "y"
  %none = torch.constant.none
  %total = torch.prim.GetAttr %self["total"] : !torch.nn.Module<"Net"> -> !torch.tensor
  %row = torch.aten.select.int %x, %0, %1 : !torch.tensor, !torch.int, !torch.int -> !torch.tensor
  %a = torch.aten.add_.Tensor %total, %row, %1 : !torch.tensor, !torch.tensor, !torch.int -> !torch.tensor
  %b = torch.aten.mul_.Tensor %row, %total : !torch.tensor, !torch.tensor -> !torch.tensor
  %d = torch.prim.DictConstruct keys(%key : !torch.str) values(%x : !torch.tensor) -> !torch.dict<str, tensor>
  %t = torch.prim.TupleConstruct %d, %none, %1 : !torch.dict<str, tensor>, !torch.none, !torch.int
    -> !torch.tuple<dict<str, tensor>, none, int>
  return %t : !torch.tuple<dict<str, tensor>, none, int>
}
torch.class_type @Net {
  torch.attr private "total" : !torch.tensor
  torch.method "forward", @Net.forward
}
%w = torch.tensor.literal(dense<[1.0, 2.0]> : tensor<2xf32>) : !torch.tensor<[2],f32>
%net = torch.nn_module {
  torch.slot "total", %w : !torch.tensor<[2],f32>
} : !torch.nn.Module<"Net">
"""


def function(*ops, name="f", type=TENSOR):
    """A function that applies these unary ops in turn. The first is on line 2."""
    lines = [f"  %v{at + 1} = {_applied(op, f'%v{at}', type)}" for at, op in enumerate(ops)]
    return "\n".join([f"func.func @{name}(%v0: {type}) -> {type} {{", *lines, f"  return %v{len(ops)} : {type}", "}\n"])


def _applied(op, operand, type):
    if "." in op:
        return f'torch.operator "{op}"({operand}) : ({type}) -> {type}'
    return f"torch.aten.{op} {operand} : {type} -> {type}"


GOOD = function("relu", "neg")
REFUSED = function("relu", "vendor.fused", "neg")
CRASHES_THE_LIBRARY = function("hardswish", type="!torch.vtensor")  # in torch-decompose-complex-ops


class Ran(NamedTuple):
    status: int
    stdout: bytes
    err: str

    @property
    def out(self):
        return self.stdout.decode()

    @property
    def command(self):
        """The arguments of the command that reproduces the failure."""
        import shlex

        last = self.err.splitlines()[-1]
        assert last.startswith("reproduce with: torchopt "), self.err
        return shlex.split(last)[3:]


def torchopt(*arguments, stdin=b"", env=None, main=opt.main):
    with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        source.write(stdin.encode() if isinstance(stdin, str) else stdin)
        source.seek(0)
        if not (pid := os.fork()):
            try:
                for number, file in enumerate((source, out, err)):
                    os.dup2(file.fileno(), number)
                os.environ.update({"TORCHOPT_REPRO_DIR": "reproducers", "TORCHOPT_UPSTREAM": "", **(env or {})})
                sys.argv[1:] = map(str, arguments)
                main()
            except SystemExit as exit:
                os._exit(exit.code)
            finally:
                os._exit(99)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        out.seek(0)
        err.seek(0)
        ran = Ran(status, out.read(), err.read().decode(errors="replace"))
    assert "Traceback (most recent" not in ran.err and ran.status in (0, 1, 2, 70), ran
    return ran


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def misbehaving(how):
    """The flags that run one of the passes of `data/misbehaving_plugin.py`."""
    return [f"--load-pass-plugin={DATA / 'misbehaving_plugin.py'}", f"-misbehave=how={how}"]
