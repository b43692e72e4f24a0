"""Open sizes compute what integers would, and never pass for their typical value."""

import operator
import pickle
import random

import numpy as np
import pytest

from layergen.common.sizes import TiedError, at, bounds, greater, lesser, open_size, typical

H, W = open_size("height", 64, 1000), open_size("width", 48, 1000)


def random_formula(rng, depth):
    """A function of the two axes, and of how to take a maximum and a minimum."""
    if not depth or rng.random() < 0.15:
        leaf = rng.choice([0, 1, 0, 1, None])
        number = rng.randint(-9, 9)
        return lambda axes, *_: number if leaf is None else axes[leaf]
    left, right, kind = random_formula(rng, depth - 1), random_formula(rng, depth - 1), rng.randrange(10)
    if kind < 3:
        return lambda *given: (operator.add, operator.sub, operator.mul)[kind](left(*given), right(*given))
    if kind < 5:
        return lambda *given: given[kind - 2](left(*given), right(*given))
    if kind == 5:
        return lambda *given: left(*given) // given[1](1, right(*given))
    divide, divisor = rng.choice([operator.floordiv, operator.floordiv, operator.mod]), rng.choice([1, 2, 3, 4, 6, -2])
    return lambda *given: divide(left(*given), divisor)


def test_random_formulas_agree_with_integers():
    rng = random.Random(0)
    for _ in range(1500):
        formula = random_formula(rng, 4)
        size = formula((H, W), greater, lesser)
        assert typical(size) == formula((64, 48), max, min)
        for axes in (1, 1), (1000, 1), (rng.randint(1, 40), rng.randint(1, 1000)):
            value = formula(axes, max, min)
            assert at(size, dict(zip(("height", "width"), axes))) == value, size
            assert bounds(size)[0] <= value <= bounds(size)[1], size


def test_equal_sizes_come_out_alike():
    def strided(size):
        return (size + 2 - 3) // 2 + 1

    sizes = [strided(strided(H)), -(-H // 4), (2 * H + 6) // 8, pickle.loads(pickle.dumps((H + 3) // 4))]
    assert len(set(sizes)) == 1
    assert (8 * (H - 2) * strided(W) // (2 * (H - 2)), 16 * H % 8, np.int64(2) * H - H) == (4 * strided(W), 0, H)
    assert (H == 64, H != W, H >= 1, H < 1001, str(2 * H * W - W - 1)) == (
        False,
        *[True] * 3,
        "2 * {height} * {width} - {width} - 1",
    )


@pytest.mark.parametrize(
    "use", [range, float, np.zeros, lambda size: size > 1, lambda size: size * 0.5, lambda size: min(size, W)]
)
def test_nothing_takes_the_typical_value_for_the_size(use):
    with pytest.raises(TiedError, match="height"):
        use(H)
