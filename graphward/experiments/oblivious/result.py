"""The result and report of `graphward oblivious demo`."""

from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
from matplotlib.figure import Figure

from graphward.core.results import Output, Result, Table
from graphward.oblivious.fss import dpf
from graphward.oblivious.limits import MAX_CAPACITY, SCALE_COLUMNS
from graphward.reporting.page import encode_figure, render_page
from graphward.reporting.plots import ATTACKED_COLOR, TWIN_COLOR
from graphward.tasks.node_graphs import GraphSummary

TOTAL_KEYS = ("upload_bytes", "dealer_bytes", "online_bytes")
_COST_KEYS = {
    "Online: an update and a whole inference": ("online_bytes", "online_seconds"),
    "Online: the first inference": ("first_online_bytes", "first_online_seconds"),
    "Dealer: keys for one inference": ("dealer_bytes", "dealer_seconds"),
    "Owners: publishing, start to end": ("upload_bytes", "publish_seconds"),
    "Owner: one update, start to end": ("update_bytes", "update_seconds"),
    "Client: one query": ("query_bytes", "query_seconds"),
}


def format_traffic(byte_count: float) -> str:
    return f"{byte_count / 1e6:,.1f} MB" if byte_count >= 1e6 else f"{byte_count / 1e3:,.1f} KB"


class PlaintextComparison(TypedDict):
    nodes: int
    agreement: float
    bit_exact: bool
    probability_error: float | None


class ObliviousSummary(TypedDict):
    """The summary also has the byte counts and durations that `_COST_KEYS` names."""

    job: str
    data: GraphSummary
    layout: dict[str, Any]
    labels_only: bool
    changes: int
    rebuilds: int
    total_bytes: int
    first_dealer_bytes: int
    agreement: float
    bit_exact: bool
    before: PlaintextComparison
    after: PlaintextComparison
    notes: list[str]


@dataclass(frozen=True, kw_only=True)
class ObliviousResult(Result[ObliviousSummary]):
    def format_costs(self) -> Table:
        costs, rows = dict[str, Any](self.summary), [["", "Traffic", "Time"]]
        for name, (bytes_key, seconds_key) in _COST_KEYS.items():
            size, seconds = costs[bytes_key], costs[seconds_key]
            time = f"{seconds:.2f} s" if seconds >= 0.1 else f"{1000 * seconds:.1f} ms"
            rows.append([name, format_traffic(size), time])
        total = format_traffic(sum(costs[key] for key in TOTAL_KEYS))
        return [*rows, ["Total: publishing, the dealer and one online inference", total, ""]]

    def format_verdict(self) -> str:
        relation = "equal" if self.summary["bit_exact"] else "DIFFER FROM"
        return (
            f"Before and after {self.summary['changes']} changes, the private answers {relation} "
            f"the integer reference, and {self.summary['agreement']:.2%} of their labels are those "
            "of the plaintext model."
        )

    def format_output(self) -> Output:
        return self.build_output(self.format_costs(), lines=[self.format_verdict()])

    def render_report(self) -> str:
        summary = self.summary
        checks = [["", "Nodes queried", "Bit-exact", "Labels as in plaintext"]]
        checks[0].append("Largest probability error")
        comparisons = {"As published": summary["before"], "After the changes": summary["after"]}
        for name, row in comparisons.items():
            error = "" if row["probability_error"] is None else f"{row['probability_error']:.5f}"
            exact = "yes" if row["bit_exact"] else "NO"
            checks.append([name, f"{row['nodes']:,}", exact, f"{row['agreement']:.2%}", error])
        return render_page(
            __name__,
            "oblivious.html",
            title=f"Oblivious inference on {summary['data']['name']}",
            rows=self.format_costs(),
            verdict=self.format_verdict(),
            checks=checks,
            keys=encode_figure(plot_key_sizes(summary["layout"]["nodes"])),
            summary=summary,
        )


def plot_key_sizes(capacity: int | None = None) -> Figure:
    """Plot the measured size of one change's two keys for one server, against the capacity."""

    def measure_keys(node_count: int) -> int:
        points, payloads = np.zeros(2, int), np.zeros((2, 1 + SCALE_COLUMNS), np.int64)
        return dpf.point_keys(points, payloads, dpf.count_input_bits(node_count))[0].nbytes

    figure = Figure(figsize=(9, 3), layout="constrained")
    axes, sizes = figure.subplots(), [2**bits for bits in range(6, MAX_CAPACITY.bit_length())]
    axes.plot(sizes, list(map(measure_keys, sizes)), color=TWIN_COLOR, marker="o", markersize=4)
    if capacity:
        axes.plot(capacity, measure_keys(capacity), "D", color=ATTACKED_COLOR, label="This graph")
        axes.legend(frameon=False, loc="lower right")
    axes.set(xscale="log", xlabel="Nodes", ylabel="Key bytes for one change", ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    return figure
