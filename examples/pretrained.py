"""Compiles pretrained models from Hugging Face to linalg, runs the result and compares it with PyTorch.

It needs `pip install transformers 'torchopt[iree]'`, and downloads about 450 MB:

    python examples/pretrained.py [microsoft/resnet-50] [distilbert/distilgpt2]
"""

import sys
import time

import torch
import transformers

import torchopt


def resnet(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    return transformers.AutoModelForImageClassification.from_pretrained(name), torch.randn(1, 3, 224, 224)


def gpt2(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    tokens = transformers.AutoTokenizer.from_pretrained(name)("A compiler turns a model into", return_tensors="pt")
    return transformers.AutoModelForCausalLM.from_pretrained(name, use_cache=False), tokens.input_ids


MODELS = {"microsoft/resnet-50": resnet, "distilbert/distilgpt2": gpt2}


def check(name: str) -> None:
    torch.manual_seed(0)
    model, example = MODELS[name](name)
    start = time.perf_counter()
    module = torchopt.compile(model.eval(), example, output_type="linalg-on-tensors")
    seconds = time.perf_counter() - start
    with torch.no_grad():
        expected = model(example).logits
    actual = torchopt.load(module)(example)["logits"]
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-3)
    print(f"{name}: compiled in {seconds:.1f} s; the logits differ by at most {(actual - expected).abs().max():.1e}")


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - MODELS.keys():
        sys.exit(f"unknown model {min(unknown)}: choose from {', '.join(MODELS)}")
    for chosen in sys.argv[1:] or MODELS:
        check(chosen)
