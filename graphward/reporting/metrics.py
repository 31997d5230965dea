"""The display names and number formats of a model's metrics."""

METRIC_LABELS = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "roc_auc": "ROC-AUC",
    "average_precision": "Average precision",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
}
_UNIT_METRICS = ("rmse", "mae", "mean_shift")


def has_units(name: str) -> bool:
    """Return whether the metric, with any prefix, is in the labels' units and so has any scale."""
    return name.endswith(_UNIT_METRICS)


def get_inline_label(name: str) -> str:
    """Return the metric's label for use within a sentence."""
    label = METRIC_LABELS[name]
    return label.lower() if label[1:].islower() else label


def format_metric(name: str, value: float | None, decimals: int = 3) -> str:
    """Use `decimals` significant digits for a metric with units that is far from 1."""
    return "n/a" if value is None else f"{value:.{decimals}{_get_format_type(name, value)}}"


def format_difference(name: str, difference: float | None, operand: float | None) -> str:
    """Format a signed difference in the notation of one of its operands."""
    if difference is None:
        return "n/a"
    return f"{difference:+.3{_get_format_type(name, operand or difference)}}"


def _get_format_type(name: str, value: float) -> str:
    return "g" if has_units(name) and value and not 0.01 <= abs(value) < 1e4 else "f"
