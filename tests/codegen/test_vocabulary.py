"""The words that move and choose lanes mean the same on every target, and only those in use are emitted."""

import re

import numpy as np
import pytest
from c_programs import STRICT, run
from executables import toolchain
from harness import every_compiler, every_target
from named_targets import TARGETS
from words import PRELUDE, map_words, run_words

from layergen.codegen.environment import float_literal
from layergen.codegen.vocabulary import render_vocabulary, vocabulary

VALUES = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 2.5], np.float32)


def choosing_cases():
    """(C expression, operands, expected), for every pair of awkward values."""
    a, b = (grid.ravel() for grid in np.meshgrid(VALUES, VALUES))
    larger, smaller = np.where(b > a, b, a), np.where(b < a, b, a)
    yield "vec_larger(a, b)", [a, b], larger
    yield "vec_smaller(a, b)", [a, b], smaller
    yield "vec_max(a, b)", [a, b], np.where(np.isnan(b), b, larger)
    yield "vec_min(a, b)", [a, b], np.where(np.isnan(b), b, smaller)
    yield "vec_copysign(a, b)", [a, b], np.copysign(a, b)
    yield "vec_fma(a, b, b)", [a, b], a * b + b
    yield "vec_fnma(a, b, b)", [a, b], b - a * b
    masks = {
        "vec_greater(a, b)": a > b,
        "vec_equal(a, b)": a == b,
        "vec_is_nan(a)": np.isnan(a),
        "mask_not(vec_greater(a, b))": ~(a > b),
        "mask_or(vec_greater(a, b), vec_is_nan(a))": (a > b) | np.isnan(a),
        "mask_and(vec_is_nan(a), vec_is_nan(b))": np.isnan(a) & np.isnan(b),
        "ivec_less((ivec)a, (ivec)b)": a.view(np.int32) < b.view(np.int32),
        "ivec_equal((ivec)a, (ivec)b)": a.view(np.int32) == b.view(np.int32),
        "offsets_less((offsets)a, (offsets)b)": a.view(np.uint32) < b.view(np.uint32),
        "mask_and_not(vec_is_nan(a), vec_is_nan(b))": np.isnan(a) & ~np.isnan(b),
    }
    for mask, expected in masks.items():
        yield f"vec_select({mask}, a, b)", [a, b], np.where(expected, a, b)
    yield "(vec)ivec_select(vec_greater(a, b), (ivec)a, (ivec)b)", [a, b], np.where(a > b, a, b)
    for name, function in {"floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "round": np.rint}.items():
        yield f"vec_{name}(a)", [a / 2], function(a / 2)


def moving_cases(lanes):
    a, b = np.arange(2 * lanes).reshape(2, lanes) + 1
    both, zipped, index = np.append(a, b), np.stack([a, b], 1).ravel(), np.arange(lanes)
    yield "vec_add(a, vec_iota())", [a], a + index
    yield "vec_splat(vec_first(a))", [a], np.full(lanes, a[0])
    yield "vec_even(a, b)", [a, b], both[::2]
    yield "vec_odd(a, b)", [a, b], both[1::2]
    yield "vec_zip_low(a, b)", [a, b], zipped[:lanes]
    yield "vec_zip_high(a, b)", [a, b], zipped[lanes:]
    picks = np.random.default_rng(0).integers(0, 2 * lanes, lanes)
    yield f"vec_permute(a, {table(picks // 2)})", [a], a[picks // 2]
    yield f"vec_permute2(a, b, {table(picks)})", [a, b], both[picks]
    yield f"vec_add(a, vec_gather(x + LANES - 1, {table(picks // 2 - lanes + 1)}))", [a], a + a[picks // 2]
    for size in 2 ** np.arange(lanes.bit_length()):
        for lane in range(size):
            yield f"vec_spread(a, {size}, {lane})", [a], a[index // size * size + lane]
        if size < lanes:
            yield f"vec_swap(a, {size})", [a], a[index ^ size]
    wrapped = (index.astype(np.int32) * np.int32(0x30000001) + np.int32(0x70000000)).view(np.float32)
    yield (
        "(vec)ivec_add(ivec_mul(ivec_iota(), (ivec)a), ivec_splat(0x70000000))",
        [[as_float(0x30000001)] * lanes],
        wrapped,
    )


def whole_vector_cases(lanes):
    """Each awkward value in each lane, among powers of two, whose sums and products are exact."""
    rows = np.tile(2.0 ** (np.arange(lanes) % 5 - 2), (len(VALUES) * lanes, 1))
    rows[np.arange(len(rows)), np.arange(len(rows)) % lanes] = np.repeat(VALUES, lanes)
    results = {f"vec_{name}_lanes(a)": getattr(np, name)(rows, 1) for name in ("sum", "prod", "max", "min")}
    results["vec_all_finite(a)"] = np.isfinite(rows).all(1)
    results["mask_any(vec_is_nan(a))"] = np.isnan(rows).any(1)
    results["mask_bits(vec_greater(a, vec_splat(1)))"] = (rows > 1) @ 2 ** np.arange(lanes)
    for expression, expected in results.items():
        yield f"vec_splat({expression})", [rows.ravel()], np.repeat(expected, lanes)


def table(numbers):
    return f"((const int32_t[]){{{', '.join(map(str, numbers))}}})"


def as_float(bits):
    return np.int32(bits).view(np.float32)


def bits_of(values):
    """Tells the zeros apart, but not the NaNs."""
    values = np.asarray(values, np.float32)
    return np.where(np.isnan(values), -1, values.view(np.int32))


@every_target
@every_compiler
def test_words_on_registers(target, compiler):
    lanes = TARGETS[target].lanes
    with np.errstate(all="ignore"):
        cases = [*choosing_cases(), *moving_cases(lanes), *whole_vector_cases(lanes)]
    actual = map_words(target, compiler, {expression: operands for expression, operands, _ in cases})
    for expression, _, expected in cases:
        np.testing.assert_array_equal(bits_of(actual[expression]), bits_of(expected), err_msg=expression)


MEMORY_CHECKS = """
enum { PAGE = 1 << 16, FLOATS = PAGE / 4 };
static float *page, failures;

/* An origin for which the lanes from first up to last lie flush against one end of the page. */
STEP float *flush(int at_end, ptrdiff_t stride, int first, int last)
{
    const int outermost = (stride < 0) == at_end ? first : last - 1;
    return displaced(page, at_end * (FLOATS - 1) - outermost * stride);
}

STEP void expect_loaded(const float *got, const float *p, ptrdiff_t stride, int first, int last, float fill)
{
    for (int i = 0; i < LANES; i++)
        failures += got[i] != (i >= first && i < last ? *displaced(p, i * stride) : fill);
}

/* Also undoes the store. */
STEP void expect_stored(float *p, ptrdiff_t stride, int n)
{
    for (int i = 0; i < n; i++) {
        failures += p[i * stride] != i;
        p[i * stride] = 100 + (p + i * stride - page);
    }
    for (int i = 0; i < 10 * LANES; i++)
        failures += page[i] != 100 + i || page[FLOATS - 1 - i] != 99 + FLOATS - i;
}

INLINE void check_counted(int at_end, int n)
{
    float got[LANES], *p = flush(at_end, 1, 0, n);
    vec_store(got, vec_load_n(p, n));
    expect_loaded(got, p, 1, 0, n, 0);
    vec_store(got, (vec)ivec_load_n((int32_t *)p, n));
    expect_loaded(got, p, 1, 0, n, 0);
    vec_store_n(p, vec_iota(), n);
    expect_stored(p, 1, n);
    ivec_store_n((int32_t *)p, (ivec)vec_iota(), n);
    expect_stored(p, 1, n);
}

INLINE void check_spaced(int at_end, ptrdiff_t stride, int first, int last)
{
    float got[LANES], *p = flush(at_end, stride, first, last);
    vec_store(got, vec_load_every(p, stride, vec_lanes(first, last), vec_splat(-1)));
    expect_loaded(got, p, stride, first, last, -1);
    if (first == 0 && stride != 0) {
        vec_store_every(p, stride, vec_iota(), last);
        expect_stored(p, stride, last);
    }
}

STEP void report(void)
{
    fwrite(&failures, 4, 1, stdout);
    failures = 0;
}
"""
EVERY_RANGE = "for (volatile int last = 0; last <= LANES; last++) for (int first = 0; first <= last; first++)"


@every_target
@every_compiler
def test_partial_loads_and_stores_touch_only_their_lanes(target, compiler):
    lanes = TARGETS[target].lanes
    checks = [f"check_counted(at_end, {n});" for n in range(lanes + 1)]
    checks += [f"{EVERY_RANGE} check_counted(at_end, last);"]
    checks += [f"{EVERY_RANGE} check_spaced(at_end, {stride}, first, last);" for stride in (1, 2, 3, 4, 7, 9, 0, -1)]
    checks += [
        f"for (volatile int stride = -3; stride < 4; stride++) {EVERY_RANGE} check_spaced(at_end, stride, first, last);"
    ]
    checks += [
        f"check_spaced(at_end, {stride}, {span});" for stride in (1, 2, 3) for span in ("0, LANES", "1, 3", "0, 0")
    ]
    checks += ["check_spaced(at_end, 1LL << 32, LANES - 1, LANES);"]
    main = """
        page = (float *)mmap(NULL, 3 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + FLOATS;
        mprotect(page, PAGE, PROT_READ | PROT_WRITE);
        for (int i = 0; i < FLOATS; i++)
            page[i] = 100 + i;
    """
    main += "\n".join(f"{{ for (int at_end = 0; at_end < 2; at_end++) {{ {check} }} report(); }}" for check in checks)
    failures = run_words(target, compiler, MEMORY_CHECKS, main)
    assert [check for check, count in zip(checks, failures, strict=True) if count] == []


@every_target
@every_compiler
def test_transpose_and_float_mode(target, compiler):
    main = """
        vec v[LANES];
        if (fread(v, sizeof v, 1, stdin) != 1)
            return 1;
        vec_transpose(v);
        fwrite(v, sizeof v, 1, stdout);
        const uint64_t before = flush_subnormals();
        multiply_subnormals();
        restore_float_mode(before);
        multiply_subnormals();
    """
    functions = """
        STEP void multiply_subnormals(void)
        {
            volatile float small = 0x1p-70f, subnormal = 0x1p-140f;
            fwrite((float[]){small * small, subnormal * 0x1p100f}, 4, 2, stdout);
        }
    """
    square = np.arange(TARGETS[target].lanes ** 2, dtype=np.float32).reshape(-1, TARGETS[target].lanes)
    received = run_words(target, compiler, functions, main, square.tobytes())
    assert received.tolist() == [*square.T.ravel(), 0, 0, 2.0**-140, 2.0**-40]


@every_target
@every_compiler
def test_every_word_compiles(target, compiler, tmp_path):
    build, _ = toolchain(target, compiler)
    (tmp_path / "words.c").write_text(PRELUDE + render_vocabulary(TARGETS[target], " ".join(vocabulary(target))))
    features = [f"-m{feature}" for feature in TARGETS[target].isa.features]
    run(tmp_path, *build, *features, *STRICT, "-Wno-unused", "-fsyntax-only", "words.c")


def test_every_target_has_the_words_of_the_widest():
    for target in TARGETS:
        own = {"has_spare_adders", "vec_accumulate", "first_bytes", "across_quarters"}
        assert vocabulary(target).keys() >= vocabulary("avx512").keys() - own


@pytest.mark.parametrize("target", TARGETS)
def test_only_the_words_in_use_are_emitted_each_after_those_it_uses(target):
    text = render_vocabulary(TARGETS[target], "vec_silu(x); /* not vec_log(x) */ my_vec_tanh(x);")
    defined = re.findall(r"^(?:static inline|INLINE) \w+ (\w+)\(", text, re.MULTILINE)
    code = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
    assert defined[-1] == "vec_silu"
    assert len(defined) == len(set(defined))
    assert all(len(re.findall(rf"\b{name}\b", code)) > 1 for name in defined[:-1])
    assert "/* 1 + e^-x */\nstatic inline vec sigmoid_divisor" in text


@pytest.mark.parametrize("legacy", [False, "1.13", "1.25"])
def test_literals_ignore_numpys_print_options(legacy):
    values = [1234567.0, 0.123456789, -0.0, 2.5e-7, 1e30, 1e39]
    with np.printoptions(legacy=legacy, precision=2, sign="+"):
        literals = " ".join(map(float_literal, values))
    assert literals == "1.234567e+06f 0.12345679f -0.0f 2.5e-07f 1e+30f INFINITY"
