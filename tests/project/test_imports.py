"""Imports point one way, wherever in a file they stand: in a function or under TYPE_CHECKING too."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import layergen

PACKAGE = Path(layergen.__file__).parent
# Each may import those on earlier lines, and those before it on its own.
ORDER = """
    errors common targets toolchain runtime
    ops graph specs darknet passes formats kernels planning codegen driver
    jit checking cuda tuning kernel api quantization inspection detection exporting dynamo cli __init__ __main__
"""
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imported(module):
    for node in ast.walk(ast.parse(MODULES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in MODULES)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            if node.module in MODULES:
                names = [f"{node.module}.{alias.name}" for alias in node.names]
                yield from (name if name in MODULES else node.module for name in names)


IMPORTS = {module: set(imported(module)) for module in MODULES}


def rank(module):
    return ORDER.split().index([*module.split("."), "__init__"][1])


def test_packages_import_only_those_below_them():
    assert [(module, other) for module in MODULES for other in IMPORTS[module] if rank(other) > rank(module)] == []


def test_modules_make_no_circle():
    assert set(TopologicalSorter(IMPORTS).static_order()) == set(MODULES)


def test_few_files_lie_loose():
    assert len([*PACKAGE.glob("*.py"), *PACKAGE.glob("py.typed")]) <= 8
