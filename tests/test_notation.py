"""± is the half-width of a 95% t interval over seeds, and every page that uses it says so."""

import re

import pytest

from tests.support import ROOT

PLUS_MINUS = re.compile(r"±|&plusmn;|\\u00b1|\\xb1|\\pm\b|\+/-")
FORMATTING_FILES = {"graphward/reporting/intervals.py", "graphward/reporting/latex.py"}
MARGIN_FORMATTER = re.compile(r"reporting\.intervals import [^\n]*\bformat_(mean|margin)\b")


def read_files(*patterns):
    paths = (path for pattern in patterns for path in sorted(ROOT.glob(pattern)))
    return {path.relative_to(ROOT).as_posix(): path.read_text() for path in paths}


def list_uncaptioned_sections(markdown):
    """Return the heading of each section that has "mean ± margin" and no complete caption."""
    return [
        section.partition("\n")[0]
        for section in re.split(r"\n(?=##? )", markdown)
        if re.search(r"\d\**\s?±\s?\d", section)
        and not (
            re.search(r"95%\s+t\s+interval", section)
            and re.search(r"(\d|two|three|five|ten)\s+(paired\s+)?seeds", section)
        )
    ]


def test_only_the_interval_module_writes_plus_minus():
    files = read_files("graphward/**/*.py", "graphward/**/*.html", "benchmarks/**/*.py")
    assert {name for name, text in files.items() if PLUS_MINUS.search(text)} == FORMATTING_FILES


def test_module_that_formats_a_margin_also_writes_its_caption():
    files = read_files("graphward/**/*.py")
    users = {name: text for name, text in files.items() if MARGIN_FORMATTER.search(text)}
    assert users
    assert [name for name, text in users.items() if "describe_margin(" not in text] == []


def test_every_section_with_plus_minus_states_the_interval_and_seed_count():
    pages = read_files("*.md", "docs/*.md", "benchmarks/results/*.md")
    sections = {name: list_uncaptioned_sections(text) for name, text in pages.items()}
    assert {name: headings for name, headings in sections.items() if headings} == {}
    old_meaning = re.compile(r"±\s+(is\s+)?(a\s+|the\s+|one\s+)?(standard\s+)?(deviation|SD|error)")
    assert [name for name, text in pages.items() if old_meaning.search(text)] == []


@pytest.mark.parametrize(
    ("caption", "is_accepted"),
    [
        ("Mean ± half-width of the 95% t\ninterval over 5 seeds.", True),
        ("Mean ± half-width of the 95% t interval.", False),
        ("Mean ± standard deviation over 5 seeds.", False),
        ("\n## Next\nThe 95% t interval over 5 seeds.", False),
    ],
)
def test_caption_check_detects_incomplete_captions(caption, is_accepted):
    assert (list_uncaptioned_sections(f"# Title\n| 0.50 ± 0.25 |\n{caption}") == []) == is_accepted
