"""The manual's links, module paths, Python imports and layer table must match the repository."""

import ast
import importlib
import re
from pathlib import Path

import msgspec
import pytest

REPOSITORY_ROOT = Path(__file__).parents[1]
MANUAL_PAGES = sorted(REPOSITORY_ROOT.glob("docs/**/*.md"))
ALL_PAGES = [REPOSITORY_ROOT / "README.md", REPOSITORY_ROOT / "CHANGELOG.md", *MANUAL_PAGES]


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: page.name)
def test_relative_links_resolve_to_existing_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in find_anchors(target), f"{path}#{anchor}"


def test_readme_links_to_every_manual_page():
    readme_text = (REPOSITORY_ROOT / "README.md").read_text()
    assert [page.name for page in MANUAL_PAGES if f"({page.relative_to(REPOSITORY_ROOT)})" not in readme_text] == []


def test_source_paths_in_manual_exist():
    manual_text = "\n".join(page.read_text() for page in MANUAL_PAGES)
    paths = re.findall(r"`((?:gazed|firmware_tools|benchmarks|tests)/[\w/.-]*)`", manual_text)
    assert paths
    assert [path for path in paths if not (REPOSITORY_ROOT / path).exists()] == []


def test_python_examples_parse_and_import_existing_names():
    documentation_text = "\n".join(page.read_text() for page in ALL_PAGES)
    ast_nodes = [
        node
        for code_block in re.findall(r"```python\n(.*?)```", documentation_text, re.DOTALL)
        for node in ast.parse(code_block).body
    ]
    import_nodes = [node for node in ast_nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("gazed")]
    assert import_nodes
    for node in import_nodes:
        module = importlib.import_module(node.module)
        for alias in node.names:
            assert hasattr(module, alias.name), f"{node.module}.{alias.name}"


def test_architecture_page_lists_layers_of_import_contract():
    project_config = msgspec.toml.decode((REPOSITORY_ROOT / "pyproject.toml").read_text())
    expected_layers = project_config["tool"]["importlinter"]["contracts"][0]["layers"]
    page = (REPOSITORY_ROOT / "docs/design/architecture.md").read_text()
    section_text = page.partition("## Layers\n")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (`.*?) \|", section_text, re.MULTILINE)
    assert [row.replace("`", "").replace(",", " :") for row in rows] == expected_layers
