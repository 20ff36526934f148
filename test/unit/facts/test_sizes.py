"""The size algebra, held against Python's integers."""

import operator
import random

import pytest

from torchopt._core.facts import sizes
from torchopt._core.facts.conditions import COMPARISONS, Facts, compare

ON_INTS = {**sizes.ARITHMETIC, "min": min, "max": max, "broadcast": lambda a, b: b if a == 1 else a}


def symbol(dim):
    return sizes.read_from(sizes.Source(None, dim))


def value_of(size, known):
    def of_atom(atom):
        if atom.kind == "read":
            return known[atom.operands[0].dim]
        return ON_INTS[atom.kind](*(value_of(operand, known) for operand in atom.operands))

    return sizes.substitute(size, of_atom)


def random_sizes(rng):
    """Sizes over three symbols, each with its value, and the symbols' values."""
    known = [rng.randint(0, 5) for _ in range(3)]
    pairs = [(symbol(dim), value) for dim, value in enumerate(known)] + [(n, n) for n in (-3, 1, 2, 4)]
    for _ in range(8):
        kind, (a, x), (b, y) = rng.choice(list(ON_INTS)), rng.choice(pairs), rng.choice(pairs)
        broadcasts = min(x, y) >= 0 and (x == y or 1 in (x, y))
        if {"floordiv": y, "remainder": y, "broadcast": broadcasts}.get(kind, True):
            pairs.append((sizes.ARITHMETIC[kind](a, b), ON_INTS[kind](x, y)))
    return pairs, known


def test_sizes_keep_their_values_and_bounds():
    for seed in range(400):
        pairs, known = random_sizes(random.Random(seed))
        for size, value in pairs:
            low, high = sizes.bounds(size)
            assert value_of(size, known) == value and low <= value <= high, seed


def test_facts_never_answer_wrongly():
    for seed in range(150):
        rng, facts = random.Random(seed), Facts()
        pairs, known = random_sizes(rng)
        for _ in range(12):
            kind, (a, x), (b, y) = rng.choice(COMPARISONS), rng.choice(pairs), rng.choice(pairs)
            asked, truth = compare(kind, a, b), getattr(operator, kind)(x, y)
            assert facts.holds(asked) in (None, truth), seed
            assert value_of(facts.simplify(a), known) == x, seed
            facts.learn(asked if truth else asked.negated(), rng.choice([None, "scope"]))


def test_equal_sizes_have_one_form():
    b, n = symbol(0), symbol(1)
    assert (b * n * 256) // (b * n * 4) == 64
    assert (b * (n + 1) * 6) // (n + 1) == 6 * b
    assert ((n - 1) // 2 + 1 - 1) // 2 + 1 == (n + 3) // 4
    assert sizes.smaller(n // 2, n) == n // 2 and sizes.larger(n - n // 2, 0) == n - n // 2
    assert (4 * n + 2) % 2 == 0


@pytest.mark.parametrize(
    ("fact", "follows", "stays_open"),
    [
        (lambda m, n: ("eq", m, n), lambda m, n: ("eq", sizes.broadcast(m, n) * 2, n + m), lambda m, n: ("eq", m, 2)),
        (lambda m, n: ("le", n, 8), lambda m, n: ("eq", sizes.smaller(n, 9), n), lambda m, n: ("le", n, 7)),
        (lambda m, n: ("ne", n, 0), lambda m, n: ("ge", n * 3, 3), lambda m, n: ("ge", n, 2)),
        (lambda m, n: ("eq", n % 2, 0), lambda m, n: ("eq", n // 2 * 2, n), lambda m, n: ("eq", n % 4, 0)),
        (lambda m, n: ("lt", m, n), lambda m, n: ("ne", 2 * m, 2 * n), lambda m, n: ("lt", m + 1, n)),
    ],
)
def test_a_fact_settles_what_follows_from_it_within_its_scope(fact, follows, stays_open):
    m, n, visible = symbol(0), symbol(1), {"branch"}
    facts = Facts(visible.__contains__)
    facts.learn(compare(*fact(m, n)), "branch")
    assert facts.holds(compare(*follows(m, n))) is True
    assert facts.holds(compare(*follows(m, n)).negated()) is False
    assert facts.holds(compare(*stays_open(m, n))) is None
    visible.clear()
    assert facts.holds(compare(*follows(m, n))) is None
