"""Sparse tensors, which are computed with as dense ones."""

import pytest
import torch
from models_under_test import CAPTURES, check
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore")
EDGES = torch.tensor([[0, 2, 2, 3, 0], [1, 0, 0, 2, 2]])  # one of them twice
WEIGHTS, NODES = torch.tensor([1.0, -2.0, 0.5, 3.0, 4.0]), torch.arange(6.0).view(3, 2)


def from_edges(edges, weights, nodes):
    matrix = torch.sparse_coo_tensor(edges, weights, (4, 3))
    biased = torch.sparse.addmm(weights[:2].expand(4, 2), matrix, nodes, beta=2.0, alpha=3.0)
    return torch.sparse.mm(matrix.coalesce(), nodes), matrix @ nodes, biased


@pytest.mark.parametrize("capture", ["export", "trace"])
def test_a_matrix_from_coordinates(capture):
    check(from_edges, EDGES, WEIGHTS, NODES, capture=capture, output_type="linalg-on-tensors")


class Pruned(nn.Module):
    def __init__(self, layout):
        super().__init__()
        self.register_buffer("weight", torch.tensor([[0.0, 2.0, 0.0], [1.0, 0.0, -3.0]]).to_sparse(layout=layout))

    def forward(self, x):
        return torch.sparse.mm(self.weight, x)


@pytest.mark.parametrize("capture", CAPTURES)
def test_a_sparse_weight(capture):
    check(Pruned(torch.sparse_coo), NODES, capture=capture, output_type="torch")


def other_ops(edges, weights, nodes):
    aten, rows = torch.ops.aten, torch.sparse_csr_tensor(torch.tensor([0, 2, 2, 5]), edges[1], weights, (3, 3))
    a, b = nodes.t().to_sparse(), nodes.to_sparse(2)
    unchecked = aten._sparse_coo_tensor_unsafe(edges, weights, [4, 3])
    results = [rows, nodes.to_sparse_csr(), nodes.to_sparse_csc(), unchecked, aten._sparse_sparse_matmul(a, b)]
    results += [torch.smm(a, nodes), torch.hspmm(a, nodes), torch.sparse.sum(a), torch.sparse.sum(a, [1])]
    return [each.to_dense() for each in (*results, torch.sspaddmm(nodes[:2].to_sparse(), a, nodes, beta=2))]


def test_the_other_sparse_ops():
    edges = torch.tensor([[0, 0, 2, 2, 2], [0, 2, 0, 1, 2]])
    check(other_ops, edges, WEIGHTS, NODES, capture="trace", output_type="torch")
