"""Bring weights back from a safetensors file."""

from __future__ import annotations

from torchopt.api import Module, Pass, PassContext, codes, option
from torchopt.api.weights import WEIGHTS, WeightsError, WeightsFile, stored_tensors, wanted_weights


class TorchInternalizeWeights(Pass, name="torch-internalize-weights"):
    """Give each dense_resource that has no data the tensor of the same name in a safetensors file."""

    file: str = option("", "The safetensors file to read, or a folder of shards.")
    allow_missing: bool = option(False, "Leave a weight that the file lacks as it is, to be read from another file.")

    def _files(self) -> dict[str, str]:
        return {self.file: "read"}

    def run(self, module: Module, ctx: PassContext) -> None:
        absent = [tensor for tensor in stored_tensors(module) if tensor.is_absent]
        wanted = wanted_weights(absent, module.root.attributes)
        try:
            entries = WeightsFile(self.file).find(wanted, self.allow_missing)
        except WeightsError as error:
            help = "name the file that was written for this module"
            ctx.error(absent[0].ops[0] if absent else module.root, str(error), code=codes.WEIGHTS_FILE, help=help)
            return
        for tensor in absent:
            if entry := entries.get(name := str(tensor.resource_name)):
                tensor.fill(entry.read(), entry.origin.resource_name if entry.origin else name)
                ctx.count("loaded")
        if len(entries) == len(wanted):
            module.root.attributes.pop(WEIGHTS, None)
