"""The SIMD words that a piece of C is written in.

A word is a function, macro, type, enum or table at the top level of templates/simd/<target>.h or of any
templates/words/*.c. These files are plain C. A header's word replaces a target-independent one of the same name.
A comment belongs to the words after it, as far as the next comment or blank line.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from layergen.codegen.needs import COMMENT, identifiers
from layergen.common.template_folder import TEMPLATES
from layergen.targets import Target

NAME = re.compile(r"#define (\w+)|typedef\b.*?(\w+);$|.*?(\w+) ?[(\[=]", re.DOTALL)


@dataclass(frozen=True)
class Word:
    names: tuple[str, ...]  # an enum has several, and an #include, which is always wanted, has none
    comment: str
    text: str


def render_vocabulary(target: Target, names: str) -> str:
    """The words among `names`, each after those that it needs itself."""
    lines: list[str] = []
    previous = None
    for word in _needed(target.name, names):
        if previous and (word.comment != previous.comment or "\n" in word.text + previous.text):
            lines.append("")
        if word.comment and not (previous and word.comment == previous.comment):
            lines.append(word.comment)
        lines.append(word.text)
        previous = word
    return "".join(f"{line}\n" for line in lines)


@cache
def vocabulary(target_name: str) -> dict[str, Word]:
    """Every word that the target has, the header's first."""
    words = {name: word for word in _header(target_name) for name in word.names}
    return words | {name: word for name, word in _shared_words().items() if name not in words}


def _needed(target_name: str, names: str) -> list[Word]:
    words = vocabulary(target_name)
    used = set(_with_dependencies(_mentioned(names, words), words))
    # A second pass keeps the order of the files wherever dependencies allow, so that families stay together.
    ordered = _with_dependencies([word for word in words.values() if word in used], words)
    return [*(word for word in _header(target_name) if not word.names), *ordered]


def _with_dependencies(wanted: list[Word], words: dict[str, Word]) -> list[Word]:
    ordered: list[Word] = []
    seen: set[Word] = set()

    def visit(word: Word) -> None:
        if word not in seen:
            seen.add(word)
            for dependency in _mentioned(word.text, words):
                visit(dependency)
            ordered.append(word)

    for word in wanted:
        visit(word)
    return ordered


def _mentioned(code: str, words: dict[str, Word]) -> list[Word]:
    used = identifiers(code)
    return [word for name, word in words.items() if name in used]


@cache
def _header(target_name: str) -> tuple[Word, ...]:
    return tuple(_parse((TEMPLATES / "simd" / f"{target_name}.h").read_text("utf-8")))


@cache
def _shared_words() -> dict[str, Word]:
    words: dict[str, Word] = {}
    paths = [path for path in (TEMPLATES / "words").iterdir() if path.name.endswith(".c")]
    for path in sorted(paths, key=lambda path: path.name):
        for word in _parse(path.read_text("utf-8")):
            assert words.keys().isdisjoint(word.names), f"{path.name} defines {word.names[0]} a second time"
            words |= dict.fromkeys(word.names, word)
    return words


def _parse(source: str) -> Iterator[Word]:
    comment = ""
    for piece in pieces(source):
        if piece.startswith(("#include", "#if")):
            yield Word((), "", piece)
        elif re.sub(COMMENT, "", piece):
            yield Word(names_of(piece), comment, piece)
        else:
            comment = piece


def pieces(source: str) -> Iterator[str]:
    """The blank lines, comments, directives and definitions at the top level."""
    lines: list[str] = []
    for line in source.splitlines():
        lines.append(line)
        code = re.sub(COMMENT, "", "\n".join(lines)).strip()
        if not code or code.startswith("#"):
            complete = code.endswith("#endif") if code.startswith("#if") else not code.endswith("\\")
        else:
            complete = code.endswith((";", "}")) and code.count("{") == code.count("}") and "/*" not in code
        if complete:
            yield "\n".join(lines).strip()
            lines = []
    assert not lines, f"{lines[0]!r} does not end"


def names_of(definition: str) -> tuple[str, ...]:
    bare = re.sub(rf"\s*({COMMENT}|__attribute__\(\(.*?\)\)+)", "", definition)
    if bare.startswith("enum"):
        return tuple(re.findall(r"[{,]\s*(\w+)", bare))
    name = NAME.match(bare)
    assert name, f"not a word: {definition!r}"
    return tuple(filter(None, name.groups()))
