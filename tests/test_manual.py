"""The generated reference is current, and the manual's relative links resolve."""

import re

import pytest

from scripts.generate_reference import PAGE_RENDERERS, REFERENCE_DIRECTORY
from tests.support import ROOT

PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("docs/**/*.md")),
    *sorted(ROOT.glob("benchmarks/results/*.md")),
]


def read_prose(page):
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text(encoding="utf-8"))


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)$", read_prose(page))
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def find_broken_links(page):
    prose = re.sub(r"`[^`\n]*`", "", read_prose(page))
    broken_links = []
    for link in re.findall(r'(?:\]\(|src=")([^)"\s]+)', prose):
        if "://" in link:
            continue
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(link)
    return broken_links


@pytest.mark.parametrize("file_name", PAGE_RENDERERS)
def test_reference_is_current(file_name):
    committed = (REFERENCE_DIRECTORY / file_name).read_text(encoding="utf-8")
    assert committed == PAGE_RENDERERS[file_name](), "run python scripts/generate_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    assert find_broken_links(page) == []


def test_link_check_detects_missing_file_and_anchor(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `title`\n[a](#a-title) [b](page.md#other) [c](absent.md)\n")
    assert find_broken_links(page) == ["page.md#other", "absent.md"]
