"""The array language, in which our lowerings are written. A target that implements it gets all of them."""

from torchopt._backends.arrays.array import Array
from torchopt._backends.arrays.emitter import Emitter
from torchopt._backends.arrays.interface import Window
from torchopt._backends.arrays.registry import Lowerings, Site
from torchopt._backends.emitting.tensors_only import TensorsOnlyTarget

__all__ = ["Array", "Emitter", "Lowerings", "Site", "TensorsOnlyTarget", "Window"]
