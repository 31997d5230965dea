"""What the hash of a user's class depends on, and what it ignores."""

from pathlib import Path

import pytest

from graphward.core.code_hash import hash_definition

MAIN = '''
import math
import tables
from helpers import scale
from stars import *
from . import sibling

RATE = 2
OPTIONS = {"bias": 0}
OPTIONS.update(bias=1)
data = "first.csv"

class Base:
    offset = 1

class Net(Base):
    """A model."""
    RATE = RATE

    def forward(self, data):
        from lazy import extra
        return scale(math.sin(data)) * tables.SIZE + OPTIONS["bias"] + starred + sibling.N + extra

class Unrelated:
    pass

print(Net)
if __name__ == "__main__":
    RATE = 100
'''
FILES = {
    "main.py": MAIN,
    "helpers.py": "from main import RATE\nFACTOR = 3\ndef scale(x): return FACTOR * x\nUNUSED = 1",
    "tables/__init__.py": "SIZE = 4",
    "stars.py": "starred = 5\nunstarred = 6",
    "sibling.py": "N = 7",
    "lazy.py": "extra = 8",
}


def hash_files(directory, files):
    for name, text in files.items():
        Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
        Path(directory, name).write_text(text, newline="")
    path = Path(directory, "main.py").resolve()
    return hash_definition(path, path.read_bytes(), "Net").digest


@pytest.mark.parametrize(
    ("name", "old", "new", "is_changed"),
    [
        ("main.py", "math.sin", "math.cos", True),
        ("main.py", "import math", "import cmath as math", True),
        ("main.py", "RATE = 2", "RATE = 3", True),
        ("main.py", "bias=1", "bias=2", True),
        ("main.py", "offset = 1", "offset = 2", True),
        ("main.py", "print(Net)", "Net.offset = 9", True),
        ("helpers.py", "FACTOR = 3", "FACTOR = -3", True),
        ("tables/__init__.py", "4", "40", True),
        ("stars.py", "5", "50", True),
        ("sibling.py", "7", "70", True),
        ("lazy.py", "8", "80", True),
        ("main.py", "\n", "  # a comment\r\n", False),
        ("main.py", "A model.", "Another docstring.", False),
        ("main.py", "import math", "import math, os", False),
        ("main.py", "first.csv", "second.csv", False),
        ("main.py", "    pass", "    size = 1", False),
        ("main.py", "print(Net)", "print(Net, 1)", False),
        ("main.py", "RATE = 100", "RATE = 200", False),
        ("helpers.py", "UNUSED = 1", "UNUSED = 2", False),
        ("stars.py", "6", "60", False),
    ],
)
def test_hash_changes_only_with_dependencies(name, old, new, is_changed):
    assert old in FILES[name]
    edited = FILES | {name: FILES[name].replace(old, new)}
    assert (hash_files("before", FILES) != hash_files("moved", edited)) == is_changed


def test_defined_and_imported_class_have_equal_hashes():
    definition = "SIZE = 2\nclass Net:\n    size = SIZE\n"
    imported = {"main.py": "from nets import Net", "nets.py": definition}
    assert hash_files("one", {"main.py": definition}) == hash_files("two", imported)


def test_hash_ignores_graphward_checkout_beside_file():
    files = {"main.py": "from graphward import Attack\nclass Net(Attack): ..."}
    checkout = {"graphward/__init__.py": "class Attack: ..."}
    assert hash_files("one", files) == hash_files("two", files | checkout)


def test_dynamic_class_has_no_hash():
    assert hash_files("one", {"main.py": "globals()['Net'] = type('Net', (), {})"}) is None
