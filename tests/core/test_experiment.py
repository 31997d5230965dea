"""The calling convention of experiments, and their results."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import pytest

from graphward import GraphwardError, Result, load_result
from graphward.core.callbacks import Callback
from graphward.core.config import JobConfig
from graphward.core.experiment import experiment
from tests.support import RecordingCallback


class ExampleConfig(JobConfig):
    object_fields: ClassVar = frozenset({"data", "references"})

    data: str = "synthetic"
    references: tuple[str, ...] = ()


@experiment(ExampleConfig, argument="data")
def run_example(settings, callback, *, extra=None):
    callback.on_message(f"extra is {extra}")
    return settings


@dataclass(frozen=True, kw_only=True)
class ExampleResult(Result):
    def render_report(self):
        return f"<p>{self.summary['score']}</p>"


def test_keywords_override_config_file():
    Path("run.toml").write_text('data = "first"\nseed = 3')
    callback = RecordingCallback()
    settings = run_example("second", "run.toml", callback=callback, extra=1)
    assert (settings.data, settings.seed, callback.messages) == ("second", 3, ["extra is 1"])
    with pytest.raises(GraphwardError, match="Did you mean 'seed'"):
        run_example(sed=1)


def test_objects_stay_with_config_until_overridden():
    source, result = object(), Result(path=Path("run"), summary={})
    settings = run_example(config=run_example(source, references=[result, source]))
    assert (settings.data, settings.references) == ("<object>", ("run", "<object>"))
    assert settings.get_source("references") == ["run", source]
    renamed = settings.with_source_name("data", "name")
    assert (renamed.data, renamed.get_source("data")) == ("name", source)
    assert run_example("file.csv", settings).get_source("data") == "file.csv"


def test_saved_result_matches_loaded_result(tmp_path):
    result = ExampleResult(path=tmp_path, summary={"score": (1, 2), "notes": ["note"]}).save()
    assert result.summary == load_result(result).summary
    assert result.report.read_text() == "<p>(1, 2)</p>"
    output = result.format_output()
    assert (output.notes, output.files) == (["note"], {"report": result.report})


def test_track_reports_each_finished_item():
    events = []

    class ProgressCallback(Callback):
        def on_progress(self, name, completed, total, metrics):
            events.append((name, completed, total))

    for item in ProgressCallback().track("ab", "loop"):
        events.append(item)
    assert events == ["a", ("loop", 1, 2), "b", ("loop", 2, 2)]
