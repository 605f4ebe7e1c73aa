"""Every relative link, anchor and source path in the README and the manual exists."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SOURCE_PATH = re.compile(
    r"(agents|api|benchmarks|compose|docs|examples|projections|rota|schemas|streams|tests)/.*"
)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def relative_links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]


def source_paths(page):
    """Paths in backticks. In a table's row, a bare `name.py` is in the folder of the path before it."""
    for line in prose(page).splitlines():
        folder = None
        for text in re.findall(r"`([\w./-]+)`", line):
            if SOURCE_PATH.fullmatch(text):
                folder = Path(text) if text.endswith("/") else Path(text).parent
                yield Path(text)
            elif folder and line.startswith("|") and re.fullmatch(r"\w+\.py", text):
                yield folder / text


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert [link for link in relative_links(page) if not leads_somewhere(page, link)] == []


@each_page
def test_every_source_path_exists(page):
    assert [str(path) for path in source_paths(page) if not (ROOT / path).exists()] == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in relative_links(PAGES[0])}
    assert [page.name for page in PAGES[1:] if page not in linked] == []
