"""What to try when `torch.export` fails, by the kind of failure."""

_ADVICE = {
    ("DataDependent", "data-dependent"): (
        "Python code asks for the value of a tensor here. Branch with `torch.cond`, state what you know of a size with "
        '`torch._check`, or use capture="script", which keeps Python\'s `if` and `while`'
    ),
    ("Constraints violated", "specialized it to be a constant"): (
        "the model fixes or limits a size that was declared dynamic. Declare it with `Dim.AUTO`, or leave it static; "
        "`len(x)`, `int(x.size(0))` and Python loops over a size all fix it"
    ),
    ("pytree", "not a known type", "Unsupported input type"): (
        "pass and return tensors, tuples, lists and dicts, or register the class with `torch.export.register_dataclass`"
    ),
    ("numpy", "data pointer"): "export runs the model on tensors without data, so use PyTorch's ops here, not NumPy's",
    ("fake impl", "FakeTensor kernel", "abstract impl"): "give the custom op a `register_fake` function",
    ("dynamic_shapes",): "`dynamic_shapes` needs the structure of the arguments, with None for what is static",
}


def advice_on(error: Exception) -> str:
    text = f"{type(error).__name__} {error}"
    usual = 'check that the model runs on these example arguments; if it does, try capture="script" or capture="trace"'
    return next((advice for signs, advice in _ADVICE.items() if any(sign in text for sign in signs)), usual)
