"""Compiles a small model with a dynamic batch size to linalg, checks it against PyTorch, and prints the IR."""

import torch
from torch import nn

import torchopt


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten())
        self.head = nn.Linear(36, 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.features(images)).log_softmax(-1)


def main() -> None:
    images = torchopt.TensorPlaceholder.like(torch.randn(2, 1, 8, 8), dynamic_axes=[0])
    module = torchopt.compile(Classifier().eval(), images, output_type="linalg-on-tensors", check_numerics=True)
    print(module.operation.get_asm(large_elements_limit=16, large_resource_limit=0))


if __name__ == "__main__":
    main()
