"""For passes that move weights between the IR and safetensors files. See `docs/plugins.md`."""

from torchopt._core.ir.import_attributes import WEIGHTS
from torchopt._core.ir.stored_tensors import StoredTensor, stored_tensors, wanted_weights
from torchopt._core.safetensors import Entry, Origin, WeightsError, digest_of, reason_of
from torchopt._driver.weights_file import WeightsFile

__all__ = [
    "WEIGHTS", "Entry", "Origin", "StoredTensor", "WeightsError", "WeightsFile", "digest_of", "reason_of",
    "stored_tensors", "wanted_weights",
]  # fmt: skip
