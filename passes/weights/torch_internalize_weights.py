"""Bring weights back from a safetensors file."""

from __future__ import annotations

from torchopt._core.diagnostics import codes
from torchopt._core.ir.stored_tensors import StoredTensor, stored_tensors
from torchopt._driver.weights_file import Entry, Layout, digest_of, read_entries, reporting
from torchopt.api import Module, Pass, PassContext, option

_ELIDED = "__elided__"


class TorchInternalizeWeights(Pass, name="torch-internalize-weights"):
    """Give each dense_resource that has no data the tensor of the same name in a safetensors file."""

    file: str = option("", "The safetensors file to read.")
    allow_missing: bool = option(False, "Leave a weight that the file lacks as it is, to be read from another file.")

    def _files(self) -> dict[str, str]:
        return {self.file: "read"}

    def run(self, module: Module, ctx: PassContext) -> None:
        with reporting(module, ctx, "read", self.file):
            entries, missing = read_entries(self.file, must_exist=True)[0], []
            for tensor in stored_tensors(module):
                name = tensor.resource_name
                if name is None or name.startswith(_ELIDED) or tensor.read() is not None:
                    continue
                if name not in entries:
                    missing.append(tensor)
                elif problem := _load(tensor, name, entries[name]):
                    ctx.error(tensor.ops[0], f"`{name}` in `{self.file}` {problem}", code=codes.WEIGHTS_FILE)
                else:
                    ctx.count("loaded")
            if missing and not self.allow_missing:
                ctx.error(
                    missing[0].ops[0],
                    f"`{self.file}` has no tensor named `{missing[0].resource_name}`",
                    code=codes.WEIGHTS_FILE,
                    notes=[f"it lacks {len(missing)} of this module's weights"],
                    help="name the file that torch-externalize-weights wrote for this module",
                )


def _load(tensor: StoredTensor, name: str, entry: Entry) -> str | None:
    """Fills in the tensor, or says what is wrong with the entry."""
    if not entry.layout.fits(Layout.of(tensor)):
        return f"is {entry.layout}, but the IR needs {Layout.of(tensor)}"
    data = entry.read()
    if entry.origin and entry.origin.digest != digest_of(entry.layout, data):
        return "is damaged: its data does not match its checksum"
    tensor.fill(data, entry.origin.resource_name if entry.origin else name)
    return None
