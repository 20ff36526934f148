"""Seeded random programs of views and writes, as Python source that both eager PyTorch and TorchScript take."""

import random

import torch

HEADER = "def program(x: torch.Tensor, y: torch.Tensor, flags: torch.Tensor):"


class Generator:
    """Tries each statement on real tensors, so that the program is valid and overlaps only where that is defined."""

    def __init__(self, seed, control_flow):
        self.random = random.Random(seed)
        self.control_flow = control_flow
        shape = [self.random.randint(2, 4) for _ in range(self.random.randint(1, 3))]
        numbers = torch.Generator().manual_seed(seed)
        self.inputs = [torch.randn(shape, generator=numbers), torch.randn(shape[::-1], generator=numbers)]
        self.scope = {"torch": torch, "x": self.inputs[0].clone(), "y": self.inputs[1].clone()}
        self.count = 0

    def source(self):
        names = ["x", "y"]
        lines = self.block(names, self.random.randint(5, 12), depth=0)
        results = self.random.sample(names, min(len(names), 4))
        return "\n".join([HEADER, *lines, f"    return {', '.join(results)}", ""])

    def block(self, names, length, depth):
        lines, indent = [], "    " * (depth + 1)
        while length:
            roll = self.random.random()
            if self.control_flow and depth < 2 and roll < 0.2:
                lines += self.nested(names, depth)
            elif line := self.statement(names, writes=roll > 0.6):
                lines.append(indent + line)
            else:
                continue
            length -= 1
        return lines

    def nested(self, names, depth):
        indent, flag = "    " * (depth + 1), self.random.randrange(3)
        if self.random.random() < 0.5:
            trips = self.random.choice([f"int(flags[{flag}]) * 2", "2"])
            return [f"{indent}for _ in range({trips}):", *self.block(list(names), 3, depth + 1)]
        sides = [self.block(list(names), 2, depth + 1) for _ in range(2)]
        if self.random.random() < 0.4:
            source, name = self.random.choice(names), self.fresh_name()
            for side in sides:
                side.append(f"{indent}    {name} = {source}{self.random.choice(['', ' * 2', '.neg()'])}")
            self.scope[name] = self.scope[source]
            names.append(name)
        return [f"{indent}if bool(flags[{flag}] > 0):", *sides[0], f"{indent}else:", *sides[1]]

    def fresh_name(self):
        self.count += 1
        return f"v{self.count}"

    def statement(self, names, writes):
        source = self.random.choice(names[-4:] if self.random.random() < 0.7 else names)
        tensor = self.scope[source]
        name = None if writes else self.fresh_name()
        line = self.write(source, tensor) if writes else f"{name} = {source}{self.view(tensor)}"
        try:
            exec(line, self.scope)
        except (RuntimeError, IndexError):
            return None
        if name and not 0 < self.scope[name].numel() < 200:
            return None
        names += [name] if name else []
        return line

    def view(self, tensor):
        pick, rank = self.random.choice, tensor.dim()
        dim, other = (self.random.randint(-rank, rank - 1) if rank else 0 for _ in range(2))
        size = tensor.shape[dim] if rank else 1
        at, order = self.random.randrange(size), self.random.sample(range(rank), rank)
        divisor = pick([n for n in range(1, tensor.numel() + 1) if tensor.numel() % n == 0])
        return pick([
            f".select({dim}, {at - pick([0, size])})", f".narrow({dim}, {at}, {size - at})", f"[{at}:]", "[::2]",
            f"[..., :{at + 1}]", f".permute({order or '0'})", f".transpose({dim}, {other})", ".t()",
            f".view({divisor}, -1)", f".reshape(-1, {divisor})", ".flatten()", ".contiguous()", f".unsqueeze({dim})",
            f".diagonal({pick([-1, 0, 1])}, {dim}, {other})", f".unbind({dim})[{at}]", f".split(2, {dim})[-1]",
            f".chunk(2, {dim})[0]", f".expand({[2, *tensor.shape]})", f".movedim({dim}, {other})", ".detach()",
            f".unfold({dim}, {pick([1, 2])}, {pick([1, 2])})", ".clone()", " * 2", ".float()", ".double()",
            f".tensor_split(2, {dim})[1]", ".as_strided([2], [1])", f".unflatten({dim}, [1, -1])", ".tanh() + 1",
        ])  # fmt: skip

    def write(self, name, tensor):
        number = self.random.randint(2, 9)
        if len(torch.arange(10_000).as_strided(tensor.shape, tensor.stride()).unique()) < tensor.numel():
            return f"{name}.fill_({number})"
        return self.random.choice([
            f"{name}.add_({number})", f"{name}.mul_(0.5)", f"{name}.fill_({number})", f"{name}.zero_()",
            f"{name}.relu_()", f"{name}.copy_({name}.flip(0) + 1)", f"{name}.sub_(x.sum())",
            f"torch.add({name}.cos(), {name}.sin(), out={name})", f"{name}[0] = {number}.0",
            f"{name}.masked_fill_({name} > 0, -{number})", f"{name}[{name} < 0] = {number}.0",
        ])  # fmt: skip
