"""A small language model as two compiled functions: one reads the prompt, and one adds a token to its cache."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.export import Dim

import torchopt

WIDTH, HEADS, LONGEST = 32, 4, 64
Cache = tuple[torch.Tensor, torch.Tensor]


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.letters, self.places = nn.Embedding(26, WIDTH), nn.Embedding(LONGEST, WIDTH)
        self.norm, self.qkv, self.head = nn.RMSNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, 26)

    def forward(self, tokens: torch.Tensor, cache: Cache | None = None) -> tuple[torch.Tensor, Cache]:
        start, length = 0 if cache is None else cache[0].size(2), tokens.size(1)
        x = self.letters(tokens) + self.places(torch.arange(start, start + length))
        query, key, value = self.qkv(self.norm(x)).view(1, length, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        if cache is not None:
            key, value = torch.cat([cache[0], key], 2), torch.cat([cache[1], value], 2)
        mixed = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=cache is None)
        return self.head(x + mixed.transpose(1, 2).flatten(2))[:, -1:].argmax(-1), (key, value)


def compiled(model: Decoder) -> tuple[Any, Any]:
    prompt, length = torch.zeros(1, 4, dtype=torch.int64), Dim("length", max=LONGEST - 1)
    prefill = torchopt.compile(model, prompt, dynamic_shapes=[{1: length}])
    decode = torchopt.compile(model, model(prompt), dynamic_shapes=[None, ({2: length}, {2: length})])
    return torchopt.load(prefill), torchopt.load(decode)


def generate(prefill: Callable[..., Any], decode: Callable[..., Any], text: str, count: int) -> str:
    token, cache = prefill(torch.tensor([[ord(letter) - ord("a") for letter in text]]))
    for _ in range(count):
        text += chr(ord("a") + token.item())
        token, cache = decode(token, cache)
    return text


if __name__ == "__main__":
    model = Decoder().eval()  # untrained, so its text means nothing
    print("compiled:", generate(*compiled(model), "torch", 20))
    print("eager:   ", generate(model, model, "torch", 20))
