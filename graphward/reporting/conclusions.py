"""A family of corrected comparisons as a table, and as sentences that claim no more than it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from graphward.core.results import Table
from graphward.reporting.comparisons import CONTROL_AXIS, Comparison, Contrast
from graphward.reporting.intervals import describe_comparisons, format_seed_counts
from graphward.reporting.metrics import METRIC_LABELS, format_metric

type AxesFormatter = Callable[[Iterable[tuple[str, Any]]], str]

_CONTROL_LABELS = {"twin": "the clean twin", "unhardened": "the model before hardening"}
_MAX_LISTED_CELLS, _MAX_FINDINGS = 3, 12


def summarize_comparisons(comparisons: Sequence[Comparison]) -> str:
    seed_counts = [entry.difference.seeds for entry in comparisons if entry.difference.seeds > 1]
    if not seed_counts:
        reason = "an interval needs two finished seeds or more; add --seeds"
        return f"Nothing is settled: {reason}." if comparisons else "There is nothing to compare."
    total, settled_count = len(seed_counts), sum(bool(c.difference.sign) for c in comparisons)
    seeds = format_seed_counts(*seed_counts)
    text = f"Over {seeds}, {settled_count:,} of {total:,} paired comparisons"
    text += f" {'is' if settled_count == 1 else 'are'} settled."
    if settled_count < total:
        subject = "The other intervals include" if settled_count else "Every interval includes"
        text += f" {subject} zero, which does not show that the cells are equal."
    return text


def list_findings(comparisons: Sequence[Comparison], format_axes: AxesFormatter) -> list[str]:
    """Return a sentence for each group of comparisons whose intervals exclude zero on one side."""
    groups = defaultdict(list)
    for entry in comparisons:
        groups[_describe_contrast(entry.contrast, format_axes), entry.contrast.metric].append(entry)
    findings = []
    for (_, metric), entries in groups.items():
        value, baseline = _label_sides(entries[0].contrast, format_axes)
        for sign, direction in ((1, "higher"), (-1, "lower")):
            if settled := [entry for entry in entries if entry.difference.sign == sign]:
                subject = _get_metric_label(metric)
                sides = f"with {value} than with {baseline}" if value else f"than on {baseline}"
                scope = _describe_scope(settled, len(entries), format_axes)
                findings.append(f"{subject} is {direction} {sides}{scope}.")
    if (omitted_count := len(findings) - _MAX_FINDINGS) > 0:
        findings[_MAX_FINDINGS:] = [f"The report's comparisons have {omitted_count:,} more."]
    return findings


def tabulate_comparisons(
    comparisons: Sequence[Comparison], format_axes: AxesFormatter
) -> tuple[Table, str]:
    """Return a row for each pair of cells with a column for each metric, and the caption."""
    metrics = dict.fromkeys((entry.contrast.metric for entry in comparisons), "")
    rows = defaultdict[tuple[str, str], dict[str, str]](metrics.copy)
    for entry in comparisons:
        contrast, marker = entry.contrast, " *" * bool(entry.difference.sign)
        key = _describe_contrast(contrast, format_axes), format_axes(contrast.context.items())
        rows[key][contrast.metric] = _format_difference(entry) + marker
    header = ["Difference", "With", *map(_get_metric_label, metrics)]
    seed_counts = [entry.difference.seeds for entry in comparisons]
    caption = describe_comparisons(comparisons[0].comparison_count, *seed_counts)
    caption += " A star marks an interval that excludes zero." * (max(seed_counts) > 1)
    return [header, *([*key, *texts.values()] for key, texts in rows.items())], caption


def _describe_scope(settled: Sequence[Comparison], total: int, format_axes: AxesFormatter) -> str:
    if len(settled) > _MAX_LISTED_CELLS:
        means = sorted(abs(entry.difference.mean) for entry in settled)
        low, high = (format_metric(settled[0].contrast.metric, means[i], 2) for i in (0, -1))
        return f" in {len(settled):,} of {total:,} settings, by {low} to {high} on average"
    contexts = [format_axes(entry.contrast.context.items()) for entry in settled]
    parts = (
        _format_difference(entry) + (context and f" for {context}")
        for entry, context in zip(settled, contexts, strict=True)
    )
    return f" in {len(settled)} of {total:,} settings" * (total > 1) + f": {'; '.join(parts)}"


def _label_sides(contrast: Contrast, format_axes: AxesFormatter) -> tuple[str, str]:
    if contrast.axis == CONTROL_AXIS:
        return "", _CONTROL_LABELS[contrast.baseline]
    axis = contrast.axis
    return format_axes([(axis, contrast.value)]), format_axes([(axis, contrast.baseline)])


def _describe_contrast(contrast: Contrast, format_axes: AxesFormatter) -> str:
    value, baseline = _label_sides(contrast, format_axes)
    return f"{value or 'The model'} minus {baseline}"


def _get_metric_label(metric: str) -> str:
    return METRIC_LABELS.get(metric) or metric.replace("_", " ").capitalize()


def _format_difference(comparison: Comparison) -> str:
    return comparison.difference.format_interval(
        partial(_format_signed, comparison.contrast.metric)
    )


def _format_signed(metric: str, value: float) -> str:
    return "+" * (value >= 0) + format_metric(metric, value + 0.0, 3)
