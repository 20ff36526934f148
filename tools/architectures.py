"""Compiles small copies of Transformers' architectures for each consumer, and rewrites docs/architectures.md.

It needs `pip install transformers`, and downloads nothing: the weights are random.
"""

import os
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace

os.environ.setdefault("OMP_NUM_THREADS", "1")
sys.path.extend(
    str(Path(__file__).parents[1] / x) for x in ("test/unit/support", "test/unit/support/samples", "examples")
)

import torch
import transformers
from consumers import REAL
from operator_sweep import TARGETS, judge_case, warm_up
from stamps import stamp

import torchopt

PAGE = Path(__file__).parents[1] / "docs" / "architectures.md"
MARKER = "<!-- tools/architectures.py replaces all below this line. -->"
WIDTHS = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = {**WIDTHS, "vocab_size": 50, "num_key_value_heads": 1, "head_dim": 8, "pad_token_id": 0, "use_cache": False}
PATCHES = {**WIDTHS, "image_size": 32, "patch_size": 8}
ARCHITECTURES = {
    **dict.fromkeys("bert roberta distilbert gpt2 gpt_neox llama mistral qwen3 gemma2 phi3".split(), TEXT),
    "mixtral": {**TEXT, "num_local_experts": 4},
    "mamba": {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "state_size": 4, "use_cache": False},
    **dict.fromkeys(["vit", "dinov2"], PATCHES),
    "resnet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
    "convnext": {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]},
    "mobilenet_v2": {"depth_multiplier": 0.1, "initializer_range": 0.3},
}


class LastState(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x).last_hidden_state


def verdicts(name):
    """Those with static sizes, then those with a dynamic batch and length."""
    torch.manual_seed(0)
    warnings.simplefilter("ignore")
    config = transformers.AutoConfig.for_model(name, **ARCHITECTURES[name])
    model = LastState(transformers.AutoModel.from_config(config)).eval()
    reads_text = "vocab_size" in ARCHITECTURES[name]

    def example(batch, length):
        return torch.randint(1, 50, (batch, length)) if reads_text else torch.randn(batch, 3, 32, 32)

    has_free_length = reads_text and name != "mamba"  # whose scan is a Python loop over the length
    dims = [0, 1] if has_free_length else [0]
    first, found = example(2, 7), []
    for consumers, x, sizes in (
        (REAL, first, None),
        (TARGETS, example(3, 10 if has_free_length else 7), [dict.fromkeys(dims, torch.export.Dim.DYNAMIC)]),
    ):
        text = str(torchopt.compile(model, first, dynamic_shapes=sizes))
        case = SimpleNamespace(text=text, inputs=[x], expected=[model(x).detach()])
        found += [verdict for verdict, _ in judge_case(case, torch.float32, consumers).values()]
    return found


def main():
    warm_up(REAL + TARGETS)
    titles = [*(each.title for each in REAL), *(f"{each.title}, dynamic" for each in TARGETS)]
    lines = ["| Architecture | " + " | ".join(titles) + " |", "|---" * (len(titles) + 1) + "|"]
    with ProcessPoolExecutor(mp_context=get_context("fork")) as pool:
        for name, found in zip(ARCHITECTURES, pool.map(verdicts, ARCHITECTURES)):
            lines.append(f"| `{name}` | {' | '.join(found)} |")
            print(lines[-1], flush=True)
    heading = f"With {stamp('torch', 'transformers')}:"
    PAGE.write_text(PAGE.read_text().partition(MARKER)[0] + "\n\n".join([MARKER, heading, "\n".join(lines)]) + "\n")


if __name__ == "__main__":
    main()
