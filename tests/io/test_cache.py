from pathlib import Path

import pytest

from graphward.io import cache


@pytest.mark.parametrize("module", ["io/tu/reader.py", "data/graphs.py", "core/text.py"])
def test_reader_hash_covers_module(module, monkeypatch, tmp_path):
    assert (cache._PACKAGE_DIRECTORY / module).is_file()
    monkeypatch.setattr(cache, "_PACKAGE_DIRECTORY", tmp_path)
    original_hash = cache._hash_readers.__wrapped__()
    Path(module).parent.mkdir(parents=True)
    Path(module).write_text("changed")
    assert cache._hash_readers.__wrapped__() != original_hash
