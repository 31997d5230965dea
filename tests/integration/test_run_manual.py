import pytest

from scripts.run_manual import FAILED, NOT_RUNNABLE, PASSED, run_page

pytestmark = pytest.mark.integration

BLOCKS = [
    ("sh", "name=input/sample.csv\ngrep -q a,b $name\ntest -d examples", PASSED),
    ("sh", "test -f $name\nfalse    # exits with 1", PASSED),
    ("sh", "false\ntrue", FAILED),
    ("sh", "true    # exits with 1", FAILED),
    ("python", "assert open('input/sample.csv').read() == 'a,b\\n'", PASSED),
    ("python", "raise ValueError", FAILED),
    ("sh", "docker compose up", NOT_RUNNABLE),
    ("sh", "false && graphward server --data test-set &", FAILED),  # no loopback --listen
]


def test_block_statuses(tmp_path):
    page = tmp_path / "page.md"
    fences = [f"```{language}\n{code}\n```\n" for language, code, _ in BLOCKS]
    page.write_text("```csv file=input/sample.csv\na,b\n```\n" + "".join(fences))
    assert [status for _, status, _ in run_page(page)] == [status for *_, status in BLOCKS]
