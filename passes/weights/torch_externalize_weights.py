"""Move weights out of the IR, into a safetensors file."""

from __future__ import annotations

from collections import defaultdict

from torchopt.api import Module, Pass, PassContext, codes, option
from torchopt.api.weights import (
    Entry,
    Origin,
    StoredTensor,
    WeightsError,
    WeightsFile,
    digest_of,
    reason_of,
    stored_tensors,
)


class TorchExternalizeWeights(Pass, name="torch-externalize-weights"):
    """Move weights into a safetensors file, and leave their names. torch-internalize-weights brings them back."""

    file: str = option("", "The safetensors file to write.")
    min_bytes: int = option(128, "Smaller tensors stay in the IR.")
    append: bool = option(
        True, "Keep the weights of other modules. If false, those that earlier runs stored are dropped."
    )

    def _files(self) -> dict[str, str]:
        return {self.file: "append" if self.append else "write"}

    def run(self, module: Module, ctx: PassContext) -> None:
        try:
            self._move(module, WeightsFile(self.file), ctx)
        except (OSError, WeightsError) as error:
            where = f" `{self.file}`" if self.file else ""
            ctx.error(module.root, f"cannot write the weights file{where}: {reason_of(error)}", code=codes.WEIGHTS_FILE)

    def _move(self, module: Module, file: WeightsFile, ctx: PassContext) -> None:
        present = file.entries()
        entries = {name: entry for name, entry in present.items() if self.append or entry.origin is None}
        by_digest: dict[tuple[str, str], list[StoredTensor]] = defaultdict(list)
        for tensor in stored_tensors(module):
            if (name := tensor.resource_name) in present and tensor.is_absent:
                entries[name] = present[name]  # an earlier run moved it, so the file has the only copy
            elif tensor.size >= self.min_bytes and (data := tensor.read()) is not None:
                by_digest[digest_of(tensor.layout, data), str(tensor.attribute.type)].append(tensor)
        for (digest, _type), (first, *others) in by_digest.items():
            entry = Entry(
                first.layout, Origin(digest, first.resource_name), StoredTensor(first.attribute, first.dtype).read
            )
            # Named after its data, a weight shows in a diff only if it has changed.
            entries[first.refer_to("weight_" + digest[:16])] = entry
            for tensor in others:
                tensor.replace(first.attribute)
            ctx.count("moved", 1 + len(others))
            ctx.count("bytes", first.size)
        file.write(entries)
