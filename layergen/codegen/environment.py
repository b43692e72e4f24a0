"""The one Jinja environment, and the filters that spell values as C."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import compress

import jinja2
import numpy as np
from jinja2.runtime import Context

from layergen.codegen.margin import within_margin
from layergen.codegen.needs import DeclaringLoader, needing
from layergen.codegen.open_sizes import spelled
from layergen.common.sizes import is_open
from layergen.common.template_folder import TEMPLATES
from layergen.common.text import counted
from layergen.ops import Expr


def comment(text: object) -> str:
    """Any text, made harmless inside /* */: printable ASCII that opens or closes no comment and forms no trigraph."""
    printable = "".join(c if " " <= c <= "~" and c != "\\" else f"<U+{ord(c):04X}>" for c in str(text))
    return re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", printable)


def c_string(text: object) -> str:
    """Any text as a literal, in UTF-8."""
    plain = {byte for byte in range(32, 127) if chr(byte) not in '"\\?/{}'}
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in str(text).encode(errors="replace")) + '"'


def float_literal(value: float) -> str:
    """Reads back as exactly this float32."""
    if is_open(value):  # type: ignore[arg-type]
        return f"(float){spelled(value)}"
    with np.errstate(over="ignore"):
        number = np.float32(value)  # its own text would follow NumPy's version and print options
    if np.isnan(number):
        return "NAN"
    if np.isinf(number):
        return "INFINITY" if number > 0 else "-INFINITY"
    if abs(number) == np.finfo(np.float32).max:
        return "__FLT_MAX__" if number > 0 else "-__FLT_MAX__"
    if number == 0 or 1e-4 <= abs(float(number)) < 1e6:
        return f"{np.format_float_positional(number, trim='0')}f"
    return f"{np.format_float_scientific(number, trim='-')}f"


def offset(count: int, unit: str = "") -> str:
    """` + 3 * UNIT`, with nothing to spare for counts of 0 and 1."""
    if is_open(count):
        return f" + {spelled(count)}" + (f" * {unit}" if unit else "")
    if count == 0:
        return ""
    size = unit if unit and abs(count) == 1 else f"{abs(count)} * {unit}" if unit else abs(count)
    return f" {'+' if count > 0 else '-'} {size}"


def prefixed(text: str, prefix: str) -> str:
    return prefix + text


@jinja2.pass_context
def named(context: Context, value: int, name: str) -> str:
    """Makes a dimension of a number that a step's template has at hand."""
    context["dimensions"][name] = value
    return needing(context, name, name)


@jinja2.pass_context
def weighted_sum(context: Context, terms: Sequence[tuple[float, str]]) -> str:
    """The sum of coefficients times vectors, with a multiplication only where one is needed."""
    (factor, first), *rest = sorted(terms, key=lambda term: term[0] != 1)
    text = first if factor == 1 else f"vec_mul(vec_splat({float_literal(factor)}), {first})"
    for factor, name in rest:
        if abs(factor) == 1:
            text = f"vec_{'add' if factor > 0 else 'sub'}({text}, {name})"
        else:
            text = f"vec_scale_add({float_literal(factor)}, {name}, {text})"
    return needing(context, text, "vec_splat vec_mul vec_add vec_sub vec_scale_add")


@jinja2.pass_context
def statements(context: Context, expr: Expr, args: list[str]) -> list[str]:
    """The body of a C function that returns `expr` of the vectors named `args`. Repeated parts are computed once."""
    distinct = list(dict.fromkeys(expr.walk()))
    operands = [operand for part in distinct for operand in part.operands]
    texts: dict[Expr, str] = {}
    lines: list[str] = []
    for part in distinct:
        if part.function == "arg":
            texts[part] = args[int(part.value)]
        elif part.function == "const":
            texts[part] = f"vec_splat({float_literal(part.value)})"
        else:
            texts[part] = f"vec_{part.function}({', '.join(texts[operand] for operand in part.operands)})"
            if part != expr and (operands.count(part) > 1 or len(texts[part]) > 44):
                lines.append(f"const vec t{len(lines)} = {texts[part]};")
                texts[part] = f"t{len(lines) - 1}"
    words = " ".join("vec_splat" if part.function == "const" else f"vec_{part.function}" for part in distinct)
    return needing(context, [*lines, f"return {texts[expr]};"], words)


@cache
def environment() -> jinja2.Environment:
    result = jinja2.Environment(
        loader=DeclaringLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=spelled,
        optimized=False,  # folding constants takes longer than a template is ever rendered for
    )
    filters = c_string, comment, counted, float_literal, named, needing, offset, prefixed, spelled
    for function in (*filters, statements, weighted_sum):
        result.filters[function.__name__] = function
    result.filters["select_by"] = compress
    result.tests["open"] = is_open
    return result


def render(template: str, **values: object) -> str:
    """Templates leave long lines of C as they are: they are broken here."""
    text = environment().get_template(template).render(values)
    return within_margin(text) if template.endswith((".c.j2", ".h.j2")) else text
