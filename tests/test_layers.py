"""Imports run one way, and every stored name resolves."""

import re
from pathlib import Path
from pkgutil import resolve_name

import svmselect
from svmselect.storage.codec import KINDS

# From the top. A module may import only from its own layer and those after it.
LAYERS = [
    "cli",
    "plots",
    "analysis",
    "report",
    "estimators",
    "results.stored_model",
    "pipeline",
    "results",
    "exploration",
    "validation",
    "selection",
    "search",
    "landscape",
    "learners",
    "parallel",
    "storage",
    "solvers",
    "io",
    "dependence",
    "metrics",
    "cross_validation",
    "dataset",
    "models",
    "simd",
    "preprocessing",
    "models.base",
    "errors",
]


def find_layer(module):
    prefixes = [layer for layer in LAYERS if f"{module}.".startswith(f"{layer}.")]
    return LAYERS.index(max(prefixes, key=len))


def test_no_module_imports_from_a_higher_layer():
    root = Path(svmselect.__file__).parent
    upward_imports = []
    for path in root.rglob("[!_]*.py"):
        module = ".".join(path.relative_to(root).with_suffix("").parts)
        imported = re.findall(r"(?:from|import) svmselect\.([\w.]+)", path.read_text("utf-8"))
        upward_imports += [(module, name) for name in imported if find_layer(name) < find_layer(module)]
    assert upward_imports == []


def test_every_stored_kind_names_a_class():
    assert all(callable(resolve_name(f"svmselect.{name}")) for name in KINDS.values())
