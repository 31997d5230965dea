"""The jobs of `make bench`, in the order of its table."""

import socket
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from benchmarks.command_timing import Call, JobContext
from graphward.oblivious.local import SERVICES, start_local_deployment
from graphward.transport.keys import make_oblivious_keys

type JobFunction = Callable[[JobContext], None]
_LISTENING = "Listening on"
_PRINT_READY = f"print({_LISTENING!r})"
_SHORT_RUN_FLAGS = {"samples": 20, "steps": 5}


@dataclass(frozen=True)
class Job:
    run: JobFunction
    input_kind: str
    has_call: bool

    @property
    def command(self) -> str:
        return self.run.__name__.removeprefix("time_")

    @property
    def name(self) -> str:
        return f"{self.command}:{self.input_kind}"


JOBS: list[Job] = []


def register_job(*input_kinds: str, has_call: bool = True) -> Callable[[JobFunction], JobFunction]:
    def append_jobs(run: JobFunction) -> JobFunction:
        JOBS.extend(Job(run, kind, has_call) for kind in input_kinds)
        return run

    return append_jobs


def _find_free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


@register_job("none", has_call=False)
def time_overview(context: JobContext) -> None:
    context.time_calls("`--help`", Call("--help"))
    context.time_calls("`list`", Call("list"))


@register_job("none")
def time_keys(context: JobContext) -> None:
    python = "from pathlib import Path\nfrom graphward.transport.keys import make_keys\n"
    python += "make_keys(Path('keys'), ['127.0.0.1'], ['client-0', 'client-1'])"
    flags = {"out": context.clear_output("keys"), "server": "127.0.0.1", "clients": 2}
    context.time_calls("`keys`", Call("keys", python=python, **flags))


@register_job("graphs", "molecules", "nodes")
def time_inspect(context: JobContext) -> None:
    label = {"label": "Class"} if context.input_kind == "molecules" else {}
    context.time_calls("`inspect`", Call("inspect", context.data, python="inspect_data", **label))


@register_job("graphs", "social", "hubs", "nodes")
def time_simulate(context: JobContext) -> None:
    flags = {"rounds": 20} if context.input_kind == "nodes" else {"rounds": 2, "trigger_size": 5}
    call = Call("simulate", data=context.data, **flags, out=context.clear_output("run"))
    context.time_calls(f"`simulate`, {flags['rounds']} rounds and the twin", call)


@register_job("graphs")
def time_sweep(context: JobContext) -> None:
    grid = f'data = "{context.data}"\nrounds = 1\nseeds = 2\nattack = ["dba", "cba"]'
    (context.directory / "grid.toml").write_text(grid)
    context.time_calls(
        "`sweep`, 4 runs of a round", Call("sweep", "grid.toml", out=context.clear_output("sweep"))
    )
    context.time_calls("`report`", Call("report", "sweep", python="sweep_report"))


@register_job("graphs")
def time_split(context: JobContext) -> None:
    context.time_calls(
        "`split`", Call("split", data=context.data, clients=2, out=context.clear_output("shards"))
    )


@register_job("graphs")
def time_server(context: JobContext) -> None:
    address, key_directory = _find_free_address(), context.ensure_output("keys", time_keys)
    shard_directory = context.ensure_output("shards", time_split)

    def get_flags(name: str) -> dict[str, str]:
        return {"credentials": f"{key_directory}/{name}", "data": f"{shard_directory}/{name}"}

    flags = {"listen": address, "rounds": 2, "out": context.clear_output("served")}
    context.time_calls(
        "`server` and two `client`s, 2 rounds",
        Call("server", python="serve", **get_flags("server"), **flags),
        *(
            Call("client", python="join", server=address, **get_flags(f"client-{n}"))
            for n in range(2)
        ),
    )


@register_job("nodes")
def time_train(context: JobContext) -> None:
    context.time_calls(
        "`train`", Call("train", data=context.data, out=context.clear_output("trained"))
    )


@register_job("graphs", "nodes")
def time_predict(context: JobContext) -> None:
    model = context.ensure_output("run", time_simulate)
    context.time_calls("`predict`", Call("predict", model, data=context.data))


@register_job("nodes")
def time_nettack(context: JobContext) -> None:
    flags = {
        "model": context.ensure_output("trained", time_train),
        "target_count": 4,
        "out": context.clear_output("out"),
    }
    context.time_calls("`nettack`, 4 targets, evasion", Call("nettack", data=context.data, **flags))


@register_job("nodes")
def time_extract(context: JobContext) -> None:
    flags = {"model": context.ensure_output("trained", time_train), "budget": 50, "compare": "none"}
    call = Call("extract", data=context.data, **flags, out=context.clear_output("out"))
    context.time_calls("`extract`, 50 queries", call)


@register_job("nodes")
def time_serve(context: JobContext) -> None:
    model = context.ensure_output("trained", time_train)
    key_directory = context.ensure_output("keys", time_keys)
    flags = {
        "data": context.data,
        "credentials": f"{key_directory}/server",
        "listen": _find_free_address(),
    }
    python = f"with graphward.serve_model(model={model!r}, **{flags}): {_PRINT_READY}"
    call = Call("serve", model, python=python, ready_text=_LISTENING, **flags)
    context.time_calls("`serve`, until it listens", call)


@register_job("nodes")
def time_train_policy(context: JobContext) -> None:
    call = Call(
        "train-policy", data=context.data, updates=1, budget=5, out=context.clear_output("out")
    )
    context.time_calls("`train-policy`, an update of 5 queries", call)


def _train_backdoored_model(context: JobContext) -> None:
    """Train a model to learn both its task and a backdoor. The time is not recorded."""
    flags: dict[str, Any] = {"rounds": 20, "learning_rate": 0.05, "weight_decay": 0, "split": "iid"}
    if context.input_kind == "graphs":
        flags = {"width": 32, "depth": 2, "learning_rate": 0.005, "batch_size": 64}
        flags |= {"rounds": {"small": 30, "usual": 8, "large": 1}[context.size], "attack": "cba"}
        flags |= {"clients": 1, "malicious": 1, "trigger_size": 6, "trigger_density": 1}
    context.time_calls("", Call("simulate", data=context.data, **flags, out="backdoored"))


def _make_forensics_call(context: JobContext, command: str, out: str, **flags: Any) -> Call:
    return Call(
        command,
        context.ensure_output("backdoored", _train_backdoored_model),
        **flags,
        out=context.clear_output(out),
    )


@register_job("graphs", "nodes")
def time_decompose(context: JobContext) -> None:
    call = _make_forensics_call(context, "forensics decompose", "decomposition", **_SHORT_RUN_FLAGS)
    context.time_calls("`forensics decompose`, 5 steps", call)


@register_job("graphs")
def time_summarize(context: JobContext) -> None:
    decomposition = context.ensure_output("decomposition", time_decompose)
    context.time_calls(
        "`forensics summarize`",
        Call("forensics summarize", decomposition, out=context.clear_output("scanner")),
    )


@register_job("graphs", "nodes")
def time_scan(context: JobContext) -> None:
    scanner = context.ensure_output("scanner", time_summarize)
    call = _make_forensics_call(
        context, "forensics scan", "scanned", scanner=scanner, **_SHORT_RUN_FLAGS
    )
    context.time_calls("`forensics scan`, 5 steps, training 8 clean models", call)


@register_job("graphs", "nodes")
def time_repair(context: JobContext) -> None:
    call = _make_forensics_call(
        context,
        "forensics repair",
        "out",
        trigger=context.ensure_output("decomposition", time_decompose),
        **_SHORT_RUN_FLAGS,
    )
    context.time_calls("`forensics repair`, 5 steps", call)


@register_job("graphs", "nodes")
def time_audit(context: JobContext) -> None:
    call = _make_forensics_call(
        context, "audit", "out", scanner=context.ensure_output("scanned", time_scan)
    )
    context.time_calls("`audit`, with that scan's threshold", call)


@register_job("graphs")
def time_zoo(context: JobContext) -> None:
    flags = {"models": 1, "epochs": 2, "attacks": "dense", "out": context.clear_output("out")}
    context.time_calls(
        "`forensics zoo`, a pair, 2 epochs", Call("forensics zoo", data=context.data, **flags)
    )


@register_job("narrow")
def time_oblivious(context: JobContext) -> None:
    model, name = context.ensure_output("trained", time_train), context.clear_output("deployment")
    with start_local_deployment(context.directory / name, pool=1) as deployment:

        def make_call(command: str, role: str, python: str, *arguments: str, **flags: str) -> Call:
            connection = {"servers": deployment.servers, "credentials": str(deployment.keys / role)}
            connection |= {} if command == "query" else {"dealer": deployment.dealer}
            connection |= {"state": f"{name}/owner"} if role == "graph-owner" else {}
            python = f"from graphward.oblivious import *\nconnection = {connection}\n{python}"
            return Call(f"oblivious {command}", *arguments, python=python, **connection, **flags)

        owner, edit = "with GraphOwner(**connection) as owner: owner", "add-node 4 17"
        for label, call in {
            "publish --model": make_call(
                "publish", "model-owner", f"publish_model({model!r}, **connection)", model=model
            ),
            "publish --data": make_call(
                "publish", "graph-owner", f"{owner}.publish({context.data!r})", data=context.data
            ),
            "query": make_call("query", "client-0", "Client(**connection).query([3])", "3"),
            "update": make_call("update", "graph-owner", f"{owner}.update([{edit!r}])", edit),
        }.items():
            context.time_calls(f"`oblivious {label}`", call)


@register_job("none")
def time_services(context: JobContext) -> None:
    if not (key_directory := context.directory / "roles").exists():
        make_oblivious_keys(key_directory, ["client-0"])
    addresses, calls = {name: _find_free_address() for name in SERVICES}, []
    for party, name in enumerate(SERVICES, -1):
        role = "dealer" if party < 0 else "server"
        flags: dict[str, Any] = {
            "listen": addresses[name],
            "credentials": f"roles/{name}",
            "state": context.clear_output(name),
        }
        if role == "server":
            flags |= {"party": party, "dealer": addresses["dealer"], "peer": addresses["party-1"]}
        python = "import graphward.oblivious as module\n"
        python += f"with module.running_{role}({{}}): {_PRINT_READY}"
        calls.append(Call(f"oblivious {role}", python=python, ready_text=_LISTENING, **flags))
    context.time_calls("`oblivious dealer` and two `server`s, until they listen", *calls)


@register_job("none", has_call=False)
def time_demos(context: JobContext) -> None:
    for command in ("demo", "forensics demo", "oblivious demo"):
        context.time_calls(f"`{command}`", Call(command, out=context.clear_output("out")))
