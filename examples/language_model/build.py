"""Takes a pretrained language model to one artifact, which reads a token and gives the scores of the next.

It needs `pip install transformers 'torchopt[iree]'`, and downloads about 270 MB:

    python examples/language_model/build.py shipped [HuggingFaceTB/SmolLM2-135M-Instruct]
"""

import sys
from pathlib import Path

import torch
import transformers
from torch import nn

import torchopt

LONGEST = 256


class Step(nn.Module):
    """The cache is in buffers, so it becomes the program's state and never leaves the device."""

    def __init__(self, model: transformers.PreTrainedModel) -> None:
        super().__init__()
        self.model, self.cache = model, transformers.StaticCache(model.config, max_cache_len=LONGEST)
        with torch.no_grad():
            model(torch.zeros(1, 1, dtype=torch.int64), past_key_values=self.cache)  # which gives it its sizes
        self.cache.reset()
        for at, layer in enumerate(self.cache.layers):
            for name in ("keys", "values", "cumulative_length"):
                self.register_buffer(f"{name}_{at}", getattr(layer, name))

    def forward(self, token: torch.Tensor) -> torch.Tensor:
        return self.model(token, past_key_values=self.cache, use_cache=True).logits[0, -1]


def build(folder: Path, name: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    module = torchopt.compile(Step(model).eval(), torch.zeros(1, 1, dtype=torch.int64))
    torchopt.load(module).save(folder / "model.vmfb")


if __name__ == "__main__":
    build(Path(sys.argv[1]), *sys.argv[2:])
