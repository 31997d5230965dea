"""The `graphward oblivious` commands that run one role."""

import json
import re
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from graphward import oblivious
from graphward.cli.output import print_line, print_status
from graphward.core.errors import GraphwardError
from graphward.core.text import format_names
from graphward.oblivious.limits import DEFAULT_BATCH, DEFAULT_GAIN, DEFAULT_LOG, DEFAULT_RANGE
from graphward.tasks.node_config import GRAPH_HELP

Keys = Annotated[Path, Option(help="This role's directory from `graphward keys --oblivious`.")]
Servers = Annotated[str, Option(help="Party 0's HOST:PORT, a comma, and party 1's.")]
Dealer = Annotated[str, Option(help="The dealer's HOST:PORT.")]
State = Annotated[Path, Option(help="A private directory that persists across restarts.")]
Listen = Annotated[str, Option(help="HOST:PORT; the parties use 9460 and 9461, the dealer 9462.")]
Attached = Annotated[bool, Option("--attached", hidden=True, help="Exit when stdin closes.")]
_POOL_HELP = "Party 0: updates to prefetch keys for (up to 3, within 1 GiB)."
_BUDGET_HELP = "Nodes that each client may query (the stored value, or no limit)."
_STATE_HELP = "The owner's directory. Without --data, its graph is uploaded again."
_FLUSH_HELP = "Send every queued batch, which reveals their number."
_CHANGES_HELP = (
    "Such as 'add-edge 3 17', 'remove-edge 3 18', 'set-features 5 12 40', "
    "'add-node 12:0.5 40:2' or 'add-edge new 3'. In a graph with ids, 'add-node id=ann 12'."
)


def _graph_option(description: str) -> Any:
    return Option(help=description, rich_help_panel="Graph", show_default=False)


def _model_option(description: str) -> Any:
    return Option(help=description, rich_help_panel="Model", show_default=False)


def _run_service(
    start_service: Callable[..., AbstractContextManager[str]], attached: bool, **options: object
) -> None:
    from graphward.cli.progress import TerminalCallback

    sys.setswitchinterval(2e-4)  # so that a query does not wait for the thread that computes pads
    service = start_service(**options, callback=TerminalCallback())
    with suppress(KeyboardInterrupt), service as address:
        print_status(f"Listening on {address}.")
        sys.stdin.read() if attached else threading.Event().wait()


def run_server(
    party: Annotated[int, Option(min=0, max=1, help="This server's index.")],
    credentials: Keys,
    state: State,
    dealer: Dealer,
    peer: Annotated[str | None, Option(help="Party 1's HOST:PORT, for party 0.")] = None,
    listen: Listen = "0.0.0.0",
    pool: Annotated[int | None, Option(min=0, max=256, help=_POOL_HELP)] = None,
    budget: Annotated[int | None, Option(min=0, help=_BUDGET_HELP)] = None,
    attached: Attached = False,
) -> None:
    """Run one of the two servers."""
    options = {"listen": listen, "credentials": credentials, "state": state, "dealer": dealer}
    limits = {"pool": pool, "budget": budget}
    _run_service(oblivious.running_server, attached, party=party, peer=peer, **limits, **options)


def run_dealer(
    credentials: Keys, state: State, listen: Listen = "0.0.0.0", attached: Attached = False
) -> None:
    """Run the dealer, which keeps the servers' key pool filled."""
    options = {"listen": listen, "credentials": credentials, "state": state}
    _run_service(oblivious.running_dealer, attached, **options)


def publish_input(
    servers: Servers,
    dealer: Dealer,
    credentials: Keys,
    model: Annotated[Path | None, _model_option("A two-layer GCN from `graphward train`.")] = None,
    labels_only: Annotated[bool, _model_option("Release labels, not probabilities.")] = False,
    gain: Annotated[int | None, _model_option(f"Weight bound, in bits ({DEFAULT_GAIN}).")] = None,
    data: Annotated[str | None, _graph_option(GRAPH_HELP)] = None,
    state: Annotated[Path | None, _graph_option(_STATE_HELP)] = None,
    engine: Annotated[str | None, _graph_option("sparse (the default) or dense.")] = None,
    capacity: Annotated[int | None, _graph_option("Maximum nodes (about 2% more).")] = None,
    entries: Annotated[int | None, _graph_option("Pad the edge list to this length.")] = None,
    batch: Annotated[int | None, _graph_option(f"Changes per update ({DEFAULT_BATCH}).")] = None,
    log: Annotated[int | None, _graph_option(f"Updates between rebuilds ({DEFAULT_LOG}).")] = None,
    range: Annotated[int | None, _graph_option(f"Sum bound, in bits ({DEFAULT_RANGE}).")] = None,
    scaling: Annotated[str | None, _graph_option("rows or none, as in training.")] = None,
    label: Annotated[str | None, _graph_option("The node table's class column, to omit.")] = None,
    by_row: Annotated[bool, _graph_option("Identify nodes by row, not by their ids.")] = False,
) -> None:
    """Upload a masked model or a masked graph, as its owner."""
    connection: dict[str, Any] = {"servers": servers, "dealer": dealer, "credentials": credentials}
    sizes = {"capacity": capacity, "entries": entries, "batch": batch, "log": log, "range": range}
    choices = {"engine": engine, "scaling": scaling}
    options: dict[str, Any] = sizes | {k: v and v.strip().lower() for k, v in choices.items()}
    options |= {"label": label, "by_row": by_row or None}
    has_graph_flags = any(value is not None for value in (data, state, *options.values()))
    if has_graph_flags == bool(model or labels_only or gain is not None) or not (model or state):
        raise GraphwardError(
            "Pass either --model and its options, as the model owner, or --data and --state and "
            "their options, as the graph owner."
        )
    if model:
        gain = DEFAULT_GAIN if gain is None else gain
        result = oblivious.publish_model(model, **connection, labels_only=labels_only, gain=gain)
        manifest = result.manifest
    elif state:
        with oblivious.GraphOwner(**connection, state=state) as owner:
            manifest = owner.publish(data, **options).manifest
            assert manifest.graph
            print_line(f"{len(owner.graph):,} nodes, with capacity for {manifest.graph.nodes:,}.")
    if manifest.waiting:
        print_line(
            "The servers keep the previous model until the graph owner runs `graphward "
            "oblivious publish --state`, because a new model needs the updated features."
        )
    elif manifest.graph and manifest.model:
        print_line(f"Published. Epoch {manifest.epoch} is ready for queries.")
    else:
        print_line(f"Published. The servers are waiting for the {'graph' if model else 'model'}.")


def update_graph(
    servers: Servers,
    dealer: Dealer,
    credentials: Keys,
    state: Annotated[Path, Option(help="The directory that `publish --state` wrote.")],
    changes: Annotated[list[str] | None, Argument(help=_CHANGES_HELP, show_default=False)] = None,
    file: Annotated[Path | None, Option(help="More changes, one per line.")] = None,
    flush: Annotated[bool, Option("--flush", help=_FLUSH_HELP)] = False,
) -> None:
    """Send one fixed-size batch of changes without revealing them, and queue the rest."""
    from graphward.oblivious.edits import parse_edit_arguments, read_edits
    from graphward.oblivious.graph_owner import GraphOwner

    edits = parse_edit_arguments(changes or []) + (read_edits(file.expanduser()) if file else [])
    with GraphOwner(servers=servers, dealer=dealer, credentials=credentials, state=state) as owner:
        result = owner.update(edits, flush=flush)
    if result.new_nodes:
        print_line(f"New node(s): {', '.join(map(str, result.new_nodes))}.")
    print_line(f"Epoch {result.receipt.manifest.epoch} has {result.applied} more change(s).")
    if result.waiting:
        print_line(f"{result.waiting} are queued for the next update, or for one with --flush.")


def query_nodes(
    nodes: Annotated[
        list[str], Argument(help="Node ids, or rows after --by-row.", show_default=False)
    ],
    servers: Servers,
    credentials: Keys,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each node.")] = False,
) -> None:
    """Query nodes' classes without revealing which nodes."""
    from graphward.oblivious.edits import parse_node

    # Only a list of integers is split, because a text id may contain a comma or a space.
    lists = (
        re.findall(r"\d+", node) if re.fullmatch(r"[\d,\s]+", node) else [node] for node in nodes
    )
    requested = [parse_node(token) for tokens in lists for token in tokens]
    with oblivious.Client(servers, credentials) as client:
        answer = client.query(requested, missing_ok=True)  # the other nodes are already charged
        _print_answer(answer, as_json)
        if (remaining := client.get_remaining_budget()) is not None:
            print_status(f"The query budget has {remaining:,} left.")
    answered = set(answer.nodes.tolist())
    if missing := [str(node) for node in requested if node not in answered]:
        raise GraphwardError(f"There is no node {format_names(missing)} in the published graph.")


def _print_answer(answer: oblivious.Answer, as_json: bool) -> None:
    probabilities = answer.probabilities
    for index, node in enumerate(answer.nodes.tolist()):
        row: dict[str, Any] = {"node": node, "label": answer.classes[answer.labels[index]]}
        line = f"Node {node}: class {row['label']}"
        if probabilities is not None:
            row["probabilities"] = dict(zip(answer.classes, probabilities[index], strict=True))
            line += f" ({', '.join(f'{k}: {p:.3f}' for k, p in row['probabilities'].items())})"
        print_line(json.dumps(row) if as_json else line)
