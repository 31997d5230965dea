"""Stored settings never cause code to run."""

from pathlib import Path

import pytest

from graphward import GraphwardError, load_model, load_run, simulate
from tests.plugin_support import LOCAL_SETTINGS, write_plugin


def test_settings_file_cannot_run_code():
    plugin = write_plugin("""open("executed", "w").close()
class Custom:
    def aggregate(self, updates):
        return np.median(updates.deltas, axis=0)""")
    Path("run.toml").write_text(f'data = "synthetic"\nDefense = " {plugin}"')
    with pytest.raises(GraphwardError, match="names code to run"):
        simulate("run.toml")
    assert not Path("executed").exists()
    run = simulate("run.toml", **LOCAL_SETTINGS, defense=plugin)
    Path("executed").unlink()
    Path("plugin.py").write_text("open('executed', 'w').close()")
    assert load_run(run.path).settings.defense_name == "Custom"
    with pytest.raises(GraphwardError, match="names code to run"):
        simulate(out=run.path, resume=True)
    load_model(run.path)
    assert not Path("executed").exists()
