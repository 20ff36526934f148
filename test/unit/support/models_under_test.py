"""Helpers for the tests of the Python API and the importers."""

import copy

import torch
from harness import assert_same
from torch.utils._pytree import tree_leaves, tree_map_only

import torchopt
from torchopt._runtime.interpreter.machine import Settings
from torchopt._runtime.interpreter.run import execute, run_module

CAPTURES = ("export", "script", "trace")


def tensors_in(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def eager_results(model, args):
    return [x for x in tree_leaves(model(*tree_map_only(torch.Tensor, torch.clone, args))) if x is not None]


def run_calls(module, args, count):
    return execute(module.operation, tensors_in(args), None, Settings(), count).calls


def assert_matches(module, model, *args):
    assert_same(run_module(module, tensors_in(args)), eager_results(copy.deepcopy(model), args))


def check(model, *args, output_type="raw", **options):
    """Compiles the model, compares the result with eager PyTorch, and returns the module."""
    module = torchopt.compile(model, args, output_type, **options)
    assert_matches(module, model, *args)
    return module


def assert_keeps_state(module, model, *args):
    """Three calls of the module, each on the state that the last left, give what three calls of the model give."""
    model = copy.deepcopy(model)
    for call in run_calls(module, args, 3):
        expected = eager_results(model, args)
        assert_same(call.results[: len(expected)], expected)  # written arguments follow
