import ast
from pathlib import Path

import anovaspline

LAYERS = [
    {"errors", "arrays", "files", "progress", "datasets", "threads"},
    {"formula"},
    {"terms", "bases", "partitions", "penalties"},
    *(
        {name}
        for name in [
            "registry",
            "columns",
            "space",
            "integrate",
            "solve",
            "select",
            "plot",
            "model",
            "request",
            "fitting",
        ]
    ),
    {"sklearn", "testing", "independence", "cli"},
    {"__main__", "__init__"},
]


def test_imports_point_one_way():
    root = Path(anovaspline.__file__).parent
    level = {name: k for k, layer in enumerate(LAYERS) for name in layer}
    for path in root.rglob("*.py"):
        own = path.relative_to(root).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("anovaspline."):
                other = node.module.split(".")[1]
                assert other == own or level[other] < level[own], f"{path} imports {node.module}"
