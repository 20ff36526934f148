"""Trains a small classifier with a compiled step. The weights that the step writes are the module's state."""

import torch
from torch import nn

import torchopt


class Step(nn.Module):
    def __init__(self, net: nn.Module, rate: float) -> None:
        super().__init__()
        self.net, self.rate = net, rate

    def forward(self, x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        loss = nn.functional.cross_entropy(self.net(x), labels)
        weights = list(self.net.parameters())
        gradients = torch.autograd.grad(loss, weights)
        with torch.no_grad():
            for weight, gradient in zip(weights, gradients):
                weight -= self.rate * gradient
        return loss.detach()


def train(steps: int) -> list[float]:
    torch.manual_seed(0)
    points = torch.randn(128, 2)
    labels = (points[:, 0] * points[:, 1] > 0).long()
    net = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 2))
    step = torchopt.load(torchopt.compile(Step(net, 0.5), (points, labels)))
    return [step(points, labels).item() for _ in range(steps)]


if __name__ == "__main__":
    for at, loss in list(enumerate(train(301)))[::50]:
        print(f"step {at:3}: loss {loss:.3f}")
