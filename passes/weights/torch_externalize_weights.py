"""Move weights out of the IR, into a safetensors file."""

from __future__ import annotations

from collections import defaultdict

from torchopt._core.ir.stored_tensors import StoredTensor, new_reference, stored_tensors
from torchopt._driver.weights_file import Entry, Layout, Origin, digest_of, read_entries, reporting, write_entries
from torchopt.api import Module, Pass, PassContext, option


class TorchExternalizeWeights(Pass, name="torch-externalize-weights"):
    """Move weights into a safetensors file, and leave their names. torch-internalize-weights brings them back."""

    file: str = option("", "The safetensors file to write.")
    min_bytes: int = option(128, "Smaller tensors stay in the IR.")
    append: bool = option(False, "Keep the weights of other modules too, so that several modules can share it.")

    def _files(self) -> dict[str, str]:
        return {self.file: "append" if self.append else "write"}

    def run(self, module: Module, ctx: PassContext) -> None:
        with reporting(module, ctx, "write", self.file):
            # Reading it also stops a slip of the hand from overwriting a file of another kind.
            present, notes = read_entries(self.file, must_exist=False)
            entries = {name: entry for name, entry in present.items() if self.append or entry.origin is None}
            by_digest: dict[tuple[str, str], list[StoredTensor]] = defaultdict(list)
            for tensor in stored_tensors(module):
                if (name := tensor.resource_name) in present and tensor.read() is None:
                    entries[name] = present[name]  # an earlier run moved it, so the file has the only copy
                elif tensor.size >= self.min_bytes and (data := tensor.read()) is not None:
                    by_digest[digest_of(Layout.of(tensor), data), str(tensor.attribute.type)].append(tensor)

            references = []
            for (digest, _type), equals in by_digest.items():
                # Named after its data, a weight shows in a diff only if it has changed.
                first, reference = equals[0], new_reference("weight_" + digest[:16], equals[0])
                origin = Origin(digest, first.resource_name)
                entries[str(reference.resource_name)] = Entry(Layout.of(first), origin, first.read)
                references.append(reference)
            write_entries(self.file, entries, notes)

            for equals, reference in zip(by_digest.values(), references):
                for tensor in equals:
                    tensor.replace(reference.attribute)
                ctx.count("moved", len(equals))
                ctx.count("bytes", reference.size)
