"""Attributes with which the importers tell the frontend what PyTorch knows and the dialect cannot say."""

# On the op that makes one of the model's tensors.
STRIDES, OFFSET, REQUIRES_GRAD = "torchopt.strides", "torchopt.storage_offset", "torchopt.requires_grad"
# On the module: `torch.get_default_dtype()`, if that is not float32.
DEFAULT_DTYPE = "torchopt.default_dtype"
# On the module: the types of its mutable tensors hold for every call, which those of a trace do not.
EXACT_TYPES = "torchopt.exact_types"
