"""Keeps generated lines of C within the margin, however long the names and numbers in them turn out."""

import re
import textwrap

WIDTH = 120
BREAK = re.compile(r"(?<=[,?]) | (?=&& |\|\| |: |\+ )")


def within_margin(code: str) -> str:
    return "\n".join(piece for line in code.split("\n") for piece in _broken(line))


def _broken(line: str) -> list[str]:
    if len(line) <= WIDTH:
        return [line]
    text = line.lstrip()
    margin = line[: -len(text)]
    if text.startswith(("/*", "* ")):
        continued = margin + (" * " if text.startswith("/*") else "* ")
        pieces = textwrap.wrap(line.replace(" */", "\0*/"), WIDTH, subsequent_indent=continued, break_long_words=False)
        return [piece.replace("\0", " ") for piece in pieces]
    code, _, remark = line.partition(" /* ")
    if remark:
        return [*_broken(f"{margin}/* {remark}"), *_broken(code)]
    if function := re.fullmatch(r"(\w.*\)) \{ (.*) \}", line):
        return [*_broken(function[1]), "{", *_broken(f"    {function[2]}"), "}"]
    return _at_breaks(line, margin + "    ")


def _at_breaks(line: str, margin: str) -> list[str]:
    """Breaks where the fewest brackets are open, and then as late as possible."""
    fitting = [match.start() for match in BREAK.finditer(line, WIDTH // 3, WIDTH + 1)]
    if len(line) <= WIDTH or not fitting or '"' in line:
        return [line]
    cut = min(fitting, key=lambda at: (line.count("(", 0, at) - line.count(")", 0, at), -at))
    return [line[:cut], *_at_breaks(margin + line[cut + 1 :], margin)] if cut > len(margin) else [line]
