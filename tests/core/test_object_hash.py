"""The hash of a class with no source file follows its behavior, and not its position."""

import pytest

from graphward.core.object_hash import hash_class

SOURCE = """
import numpy as np
SCALES = {"all": np.array([1.0, 2.0])}
def scale(value, factor=3):
    return value * factor * SCALES["all"][0]
class Base:
    rate = 4
class Step(Base):
    @staticmethod
    def aggregate(updates):
        return [scale(delta) + 5 for delta in updates]
    def copy(self):
        return super().copy() or Step()
"""


def hash_source(source):
    exec(source, namespace := {"__name__": "__main__"})
    return hash_class(namespace["Step"])


def test_comments_and_unused_globals_keep_the_hash():
    assert hash_source(f"# a comment\nUNUSED = 1\n\n{SOURCE}") == hash_source(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("2.0", "2.5"),
        ("=3", "=6"),
        ("= 4", "= 6"),
        ("+ 5", "+ 6"),
        ("+ 5", "- 5"),
        ("e * f", "e / f"),
    ],
)
def test_edit_of_the_class_or_its_dependencies_changes_the_hash(old, new):
    assert hash_source(SOURCE.replace(old, new)) != hash_source(SOURCE)
