"""The rules of the architecture page that a program can check."""

import ast
import re
from pathlib import Path

import pytest

import anovaspline

ROOT = Path(anovaspline.__file__).parent
LAYERS = [  # From the bottom. A module imports only from its own part and from earlier lines.
    "errors files progress datasets threads",
    "arrays formula deferred",
    "terms newton kernels bases partitions penalties",
    "registry data",
    "axes",
    "space links",
    "integrate",
    "likelihood",
    "solve",
    "select distribution",
    "anova",
    "report",
    "plot",
    "storage",
    "estimators model",
    "fitting",
    "sklearn testing cli",
    "__main__ __init__",
]
LEVEL = {name: k for k, line in enumerate(LAYERS) for name in line.split()}


def imported_parts(source):
    """The parts of the package that some code imports, in any of Python's ways."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "A relative import would escape this check."
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            continue
        for package, *rest in (name.split(".") for name in names):
            if package == "anovaspline" and rest != ["__version__"]:
                # The package itself, or a public name from it, is every layer at once.
                yield rest[0] if rest and rest[0] in LEVEL else "__init__"


def modules():
    for path in sorted(ROOT.rglob("*.py")):
        yield path, path.relative_to(ROOT).parts[0].removesuffix(".py"), path.read_text("utf-8")


@pytest.mark.parametrize(
    ("source", "part"),
    [
        ("from anovaspline.solve.exact import x", "solve"),
        ("from anovaspline import model", "model"),
        ("from anovaspline import fit", "__init__"),
        ("def f():\n    import anovaspline.storage.netcdf", "storage"),
    ],
)
def test_every_way_of_importing_is_seen(source, part):
    assert list(imported_parts(source)) == [part]


def test_imports_point_one_way():
    for path, own, source in modules():
        for other in imported_parts(source):
            is_a_user = own == "cli" and other == "__init__"
            assert other == own or is_a_user or LEVEL[other] < LEVEL[own], f"{path} imports {other}"


def test_no_module_reaches_into_the_private_members_of_another():
    for path, _, source in modules():
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom):
                assert not any(re.match("_[^_]", alias.name) for alias in node.names), path
            if isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr):
                is_own = ast.unparse(node.value) in ("self", "super()")
                defined_here = re.search(rf"(def |self\.){node.attr}\b", source)
                assert is_own or defined_here or node.attr == "_meta", (
                    f"{path}: {node.attr}"
                )  # dask


def test_only_the_axes_and_the_schema_know_the_kinds_of_axis():
    for path, own, source in modules():
        if own not in ("axes", "storage"):
            assert not re.search(r"\b(Nominal|Spline|Stated|Lattice)Axis\b", source), path
