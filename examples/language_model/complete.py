"""Continues a text with the artifact that `build.py` wrote. It needs IREE's runtime and `tokenizers`, but no torch.

python examples/language_model/complete.py shipped "The capital of France is"
"""

import sys
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import torchopt


def complete(folder: Path, prompt: str, count: int = 24) -> str:
    tokenizer, step = Tokenizer.from_file(str(folder / "tokenizer.json")), torchopt.load(folder / "model.vmfb")
    tokens = tokenizer.encode(prompt).ids
    for token in tokens[:-1]:
        step(np.array([[token]]))
    for _ in range(count):
        tokens.append(int(step(np.array([tokens[-1:]])).argmax()))
    return tokenizer.decode(tokens)


if __name__ == "__main__":
    print(complete(Path(sys.argv[1]), sys.argv[2]))
