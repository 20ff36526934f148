"""What an artifact is built for, as IREE's flags."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

# For each GPU, IREE's flag that names the chip, and the chip that we take if the user names none.
_GPUS = {
    "cuda": ("--iree-cuda-target", "sm_80"),
    "hip": ("--iree-rocm-target", "gfx942"),
    "vulkan": ("--iree-vulkan-target", ""),
    "metal": ("--iree-metal-target-platform", ""),
}
DEVICES = ("cpu", *_GPUS)


class Machine(NamedTuple):
    """What an artifact is built for."""

    device: str = "cpu"
    chip: str | None = None  # a CPU such as `znver3` or a GPU such as `sm_89`; by default this CPU
    triple: str | None = None
    iree_flags: Sequence[str] = ()

    def flags(self) -> list[str]:
        if self.device not in DEVICES:
            raise ValueError(f"the device must be one of {', '.join(DEVICES)}, not {self.device!r}")
        if isinstance(self.iree_flags, str) or not all(flag.startswith("-") for flag in self.iree_flags):
            raise ValueError(f"IREE's flags must be a list of words that start with a dash, not {self.iree_flags!r}")
        if self.device == "cpu":
            chip = self.chip or ("generic" if self.triple else "host")
            flags = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
            flags.append("--iree-llvmcpu-debug-symbols=false")
            # IREE would else mask each vector of a loop whose length is not round, which is up to twice as slow.
            flags += [f"--iree-llvmcpu-target-cpu={chip}", "--iree-llvmcpu-vector-pproc-strategy=peel"]
            return [*flags, f"--iree-llvmcpu-target-triple={self.triple}"] if self.triple else flags
        if self.triple:
            raise ValueError(f"a triple names a kind of CPU, and the device is `{self.device}`")
        flag, usual = _GPUS[self.device]
        flags = [f"--iree-hal-target-device={self.device}"]
        if self.device == "metal":
            flags.append("--iree-metal-compile-to-metallib=false")  # that would need Apple's tools
        return [*flags, f"{flag}={self.chip or usual}"] if self.chip or usual else flags
