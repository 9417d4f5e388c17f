"""The layout of docs/design.md: imports run downwards, and fairseq stays in the plugin."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import mgnmt_fairseq

PACKAGE = Path(mgnmt_fairseq.__file__).parent
LAYERS = [
    *("cli", "server", "convert", "recipe", "prepare", "plugin", "inference", "documents", "store"),
    *("training", "decoding", "networks", "text", "flags", "atomic"),
]
MODULES = sorted(path for path in PACKAGE.rglob("*.py") if path != PACKAGE / "__init__.py")


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def layer_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def test_imports_run_downwards():
    upwards = [
        f"{path.relative_to(PACKAGE)} imports {'.'.join(name)}"
        for path in MODULES
        for name in imports_of(path)
        if name[0] == "mgnmt_fairseq" and name[1] in LAYERS[: LAYERS.index(layer_of(path))]
    ]
    assert not upwards


def test_preparing_needs_nothing_of_inference():
    names = [name for path in MODULES if layer_of(path) == "prepare" for name in imports_of(path)]
    assert names and ["mgnmt_fairseq", "inference"] not in [name[:2] for name in names]


def test_only_the_plugin_imports_fairseq():
    importers = {
        layer_of(path)
        for path in MODULES
        if any(name[0] in ("fairseq", "fairseq_cli", "omegaconf") for name in imports_of(path))
    }
    assert importers == {"plugin"}


@pytest.mark.parametrize("folder", sorted(Path(__file__).parent.glob("formats/*/data-bin")))
def test_translating_scoring_and_exporting_leave_fairseq_unimported(folder, tmp_path):
    (tmp_path / "test.tsv").write_text("Ein Hund\tA dog\n")
    program = """
import sys
from mgnmt_fairseq.cli.main import main
model, scratch = sys.argv[1:]
for command in (["translate"], ["evaluate", "--test", f"{scratch}/test.tsv"],
                ["export", "--out", f"{scratch}/exported"]):
    main([*command, model, "--from", "de", "--to", "en"], standalone_mode=False)
sys.exit("fairseq" in sys.modules)
"""
    arguments = [sys.executable, "-c", program, folder.parent, tmp_path]
    done = subprocess.run(arguments, input="Ein Hund\n", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "BLEU" in done.stdout
