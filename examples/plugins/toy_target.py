"""A plugin that adds a target: a device that has only four ops on f32. All else is decomposed into them, or refused.

torchopt model.mlir --load-pass-plugin=examples/plugins/toy_target.py -torch-backend-to-toy-backend-pipeline
"""

from torchopt.api import Backend, Decline, Op, Rewriter, Target, dtypes

INSTRUCTIONS = {
    "torch.aten.mm": "toy.matmul",
    "torch.aten.mul.Tensor": "toy.multiply",
    "torch.aten.sigmoid": "toy.sigmoid",
    "torch.aten.relu": "toy.relu",
}


class ToyTarget(Target):
    title = "the toy device"

    def library_takes(self, op: Op) -> bool:
        return op.name.startswith("torch.toy.") or op.name == "torch.vtensor.literal"

    def lower(self, op: Op, rewriter: Rewriter) -> Decline | None:
        if op.name not in INSTRUCTIONS:
            return Decline("")
        if op.result.tensor_type.dtype is not dtypes.FLOAT32:
            return Decline("it computes only in f32")
        instruction = rewriter.create("torch." + INSTRUCTIONS[op.name], op.operands, [op.result.type], {"unit": 0})
        rewriter.replace(op, instruction.result)
        return None


class ToyBackend(Backend, name="torch-backend-to-toy-backend-pipeline"):
    """Lower backend form to the toy device."""

    target = "toy"

    def make_target(self) -> Target:
        return ToyTarget()
