"""The import rules of `docs/architecture.md`."""

import ast
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYOUT = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").split("\n## ")[0]
ROWS = re.findall(r"^\| (`.*?`) \|", LAYOUT, re.MULTILINE)
LEVELS = {name: level for level, row in enumerate(ROWS) for name in re.findall(r"`(\w+)", row)}
SOURCES = {
    path.relative_to(ROOT): path.read_text(encoding="utf-8")
    for path in sorted(ROOT.glob("scnn/**/*.py"))
    if path != ROOT / "scnn/__init__.py"
}


def get_package(path):
    return path.with_suffix("").parts[1]


def iterate_imports(path):
    """Yield each imported name as a list of its dotted components."""
    for node in ast.walk(ast.parse(SOURCES[path], feature_version=(3, 12))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports must be absolute"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_each_package_imports_only_from_the_rows_above_it():
    violations = [
        (str(path), ".".join(name))
        for path in SOURCES
        for name in iterate_imports(path)
        if name[0] == "scnn" and name[1:]
        if name[1] != get_package(path) and LEVELS[name[1]] >= LEVELS[get_package(path)]
    ]
    assert violations == [] and LEVELS["experiments"] > max(LEVELS["data"], LEVELS["training"], LEVELS["inference"])


def test_only_the_backend_package_imports_a_framework_or_a_private_module():
    def is_restricted(name):
        is_private = any(component == "src" or component.startswith("_") for component in name[1:])
        return name[0] in ("tensorflow", "jax", "torch") or (name[0] in ("keras", "loky") and is_private)

    assert {get_package(path) for path in SOURCES if any(map(is_restricted, iterate_imports(path)))} == {"backend"}


def test_only_the_backend_package_compares_backend_names_or_reads_the_call_stack():
    pattern = r"BACKEND (==|!=|in) |backend\(\)|_getframe|walk_stack|currentframe|\blocals\(\)"
    assert {get_package(path) for path, source in SOURCES.items() if re.search(pattern, source)} == {"backend"}


def test_only_the_cli_package_spells_options():
    assert {get_package(path) for path, source in SOURCES.items() if re.search(r"[ `]--[a-z]{2}", source)} <= {"cli"}


def test_importing_the_package_registers_everything_that_a_saved_model_can_name():
    registering_modules = {
        ".".join(path.with_suffix("").parts)
        for path, source in SOURCES.items()
        if re.search(r"^@.*register", source, re.MULTILINE)
    }
    command = [sys.executable, "-c", "import sys, scnn; print(*sys.modules)"]
    loaded_modules = set(subprocess.check_output(command, cwd=ROOT, text=True).split())
    assert registering_modules and registering_modules <= loaded_modules
