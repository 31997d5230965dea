from pathlib import Path

import pytest

from graphward import GraphwardError, Settings
from graphward.core.config_file import load_config
from tests.support import ROOT


def test_keys_and_values_are_normalized():
    Path("in").mkdir()
    Path("in/toy.zip").touch()
    text = '\ufeffData = "toy.zip"\r\nTarget-Class = -1\r\nsplit = "Non_IID"\r\nrounds = "7"'
    Path("in/run.toml").write_bytes(text.encode())
    expected = Settings(data="in/toy.zip", target_class="-1", split="non-iid", rounds=7)
    assert load_config(Settings, "in/run.toml", {}) == expected
    assert load_config(Settings, ROOT / "examples/nci1.toml", {}).defense == "flame"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data = NCI1", "line 1"),
        ("seed = 1\nSeed = 2", "twice"),
        ("round = 3", "Did you mean 'rounds'"),
        ("format_version = 2", "Upgrade Graphward"),
    ],
)
def test_invalid_file_is_refused(text, message):
    Path("run.toml").write_text(text)
    with pytest.raises(GraphwardError, match=message):
        load_config(Settings, "run.toml", {})
