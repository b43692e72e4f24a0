"""Every element-wise function, on every target, against NumPy."""

import inspect
import math
from functools import cache

import numpy as np
from harness import check, every_compiler, every_target
from words import map_words

from layergen.graph import Builder
from layergen.ops.expr import FUNCTIONS, ROUGH, X, call

TINY, HUGE = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
LANDMARKS = [0, TINY, 1e-20, 0.25, 0.5, 0.75, 1, 1.5, 2, 2.5, 3, 4, 5, 87.3, 88.72283, 88.72284, 89, 3000, 2**23 - 0.5]
SPECIAL = np.array([np.nan, *(sign * x for x in [*LANDMARKS, 2**23 + 1, HUGE, np.inf] for sign in (1.0, -1.0))])

# The largest error, in units of the last place. The rest are correctly rounded.
ULPS = dict.fromkeys(["sin", "cos", "tan", "asin", "acos", "atan", "atan2", "remainder"], 2)
ULPS |= dict.fromkeys(["sinh", "cosh", "asinh", "acosh", "atanh", "log", "log1p"], 3)
ULPS |= dict.fromkeys(["exp", "expm1", "tanh", "erf"], 6)
ULPS |= dict.fromkeys(["sigmoid", "silu", "softplus", "mish", "gelu", "pow"], 8)


def arity(function):
    return function.nin if isinstance(function, np.ufunc) else len(inspect.signature(function).parameters)


def samples(rng, count):
    magnitudes = 2 ** rng.uniform(-126, 128, count) * rng.choice([-1, 1], count)
    return np.concatenate([magnitudes, *(rng.uniform(-limit, limit, count) for limit in (1, 4, 15, 100))])


@cache
def arguments(name, count=2000):
    rng, operands = np.random.default_rng(0), arity(FUNCTIONS[name])
    specials = np.meshgrid(*[SPECIAL] * min(operands, 2))
    arrays = [np.append(specials[i % 2], rng.permutation(samples(rng, count))) for i in range(operands)]
    if name == "pow":  # whole vectors that take the fast path
        bases = np.abs(samples(rng, count))
        arrays = [np.append(arrays[0], bases), np.append(arrays[1], rng.uniform(-4, 4, bases.size))]
    if name == "clamp":
        arrays[1:] = [np.nan_to_num(bound) for bound in arrays[1:]]
    if name == "remainder":  # the reference itself is rounding noise where the quotient is huge
        arrays[0] = np.where(np.abs(arrays[0]) / 2**28 > np.abs(arrays[1]), np.inf, arrays[0])
    with np.errstate(over="ignore"):
        return [np.resize(array, -(-array.size // 16) * 16).astype(np.float32) for array in arrays]


@cache
def reference(name, count=2000):
    arrays = [array.astype(np.float64) for array in arguments(name, count)]
    with np.errstate(all="ignore"):
        if name == "gelu":  # 1 + erf cancels in the tail, even in float64
            return arrays[0] / 2 * np.vectorize(math.erfc)(-arrays[0] / math.sqrt(2))
        return FUNCTIONS[name](*arrays)


def ulps_off(name, actual, count=2000):
    """Infinite where NaN or infinity is misplaced."""
    x, expected = arguments(name, count)[0].astype(np.float64), reference(name, count)
    with np.errstate(all="ignore"):
        rounded = expected.astype(np.float32)
        ulp = 2 ** (np.floor(np.log2(np.abs(expected))) - 23)
        if name == "gelu":  # its tail is so steep that one ulp of x moves it by x^2
            ulp *= np.where(x < 0, 1 + x**2 / 2, 1)
        flushed = TINY * (np.maximum(np.abs(x), 1) if name in ("silu", "mish", "gelu") else 1)
        if name == "exact_fma":  # Arm flushes before it rounds, so a sum a hair under TINY is lost
            flushed = np.nextafter(TINY, 1)
        error = np.where((np.abs(expected) < flushed) & (actual == 0), 0, np.abs(actual - expected) / ulp)
        same = (actual == rounded) | (np.isnan(actual) & np.isnan(rounded))
    return np.where(same, 0, np.where(np.isfinite(rounded) & np.isfinite(actual), error, np.inf))


def results(target, compiler, names, count=2000):
    cases = {f"vec_{name}({', '.join('abcd'[: arity(FUNCTIONS[name])])})": arguments(name, count) for name in names}
    return dict(zip(names, map_words(target, compiler, cases, flush=True).values()))


@every_target
@every_compiler
def test_functions_are_right_to_a_few_ulp(target, compiler):
    actual = results(target, compiler, [name for name in FUNCTIONS if name not in ROUGH.values()])
    failures = []
    for name, values in actual.items():
        errors = ulps_off(name, values)
        worst = errors.argmax()
        if errors[worst] > ULPS.get(name, 0):
            operands = ", ".join(str(array[worst]) for array in arguments(name))
            failures.append(
                f"{name}({operands}) is {values[worst]!s} for {reference(name)[worst]}: {errors[worst]:.1f}"
            )
    assert not failures, "\n".join(failures)

    for name, low, high in ("sigmoid", 0, 1), ("tanh", -1, 1), ("erf", -1, 1):
        x, y = arguments(name)[0], actual[name]
        assert (np.nanmin(y), np.nanmax(y)) == (low, high)
        assert (y[x >= 89] == high).all()
        assert (y[x <= -89] == low).all()


@every_compiler
def test_functions_build_and_agree_inside_a_program(compiler):
    builder = Builder()
    x = builder.input("x", (1, 3, 5, 7))
    names = ["exp", "expm1", "sigmoid", "silu", "tanh", "mish", "softplus", "gelu", "erf", "log1p", "sin"]
    cases = {name: builder.map(call(name, X), x) for name in names}
    check(builder.finish(cases | {"pow": builder.map(call("pow", X, -0.75), x)}), compiler=compiler)


@every_target
def test_rough_activations_err_by_little_beside_their_input(target):
    for name, actual in results(target, "cc", list(ROUGH.values())).items():
        x, expected = arguments(name)[0].astype(np.float64), reference(name)
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(actual[~finite], expected[~finite], name)
        allowed = 2e-4 * np.abs(expected if name == "rough_sigmoid" else x)[finite] + 2 * TINY
        assert (np.abs(actual[finite] - expected[finite]) <= allowed).all(), name
