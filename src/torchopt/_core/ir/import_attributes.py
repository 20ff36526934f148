"""Attributes that carry what PyTorch knows and the dialect cannot say."""

# On the op that makes one of the model's tensors.
STRIDES, OFFSET, REQUIRES_GRAD = "torchopt.strides", "torchopt.storage_offset", "torchopt.requires_grad"
# On the module: `torch.get_default_dtype()`, if that is not float32.
DEFAULT_DTYPE = "torchopt.default_dtype"
# On the module: the types of its mutable tensors hold for every call, which those of a trace do not.
EXACT_TYPES = "torchopt.exact_types"


# On an `amax` whose result is not used if it reduces no elements.
MAY_BE_EMPTY = "torchopt.may_be_empty"


IN_RANGE = "torchopt.in_range"  # on integer arithmetic of our own, which cannot overflow


RESULT_STEPS = "torchopt.result_step"  # on a function with integer kernels: the largest scale among its results

# On the module: for each weight that it only names, its `names` in a checkpoint, its `dtype` and its `digest`.
WEIGHTS = "torchopt.weights"
TILES = "torchopt.tiles"  # on a linalg op: the tiles and the chunks that tuning chose
OPTIMIZED = "torchopt.optimized"  # on a module: later stages too may change its arithmetic
PRECISION = "torchopt.precision"  # on a module whose products were narrowed: to which dtype

DEVICE = "torchopt.device"  # on a private function: the accelerator that runs it
FUSED = "torchopt.fused"  # on a private function: the fused sequence of the accelerator that it is
PARTITION = "torchopt.partition"  # on a module: the report of its partition, as JSON

# On an op that becomes a custom call, or a call that becomes a composite: its name, and its constant operands as JSON.
WHOLE, SETTINGS = "torchopt.whole", "torchopt.settings"
