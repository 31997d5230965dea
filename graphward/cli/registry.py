"""Every command, in the order of `graphward --help`."""

from graphward.cli.commands import (
    CommandGroup,
    CustomCommand,
    Entry,
    ExperimentCommand,
    GridCommand,
)

COMMANDS: dict[str, Entry] = {
    "simulate": ExperimentCommand(
        "experiments.simulation.run:simulate",
        "federation.config:Settings",
        "Train a GNN across honest and malicious clients, and say whether a backdoor took.\n\n"
        "Settings come from flags, from a TOML file (`graphward simulate run.toml`), or from both.",
    ),
    "demo": CustomCommand("cli.sweep:demo"),
    "sweep": GridCommand(
        "cli.sweep:sweep",
        "federation.config:Settings",
        "Run a grid of simulations over any settings and seeds, and compare its cells.\n\n"
        "Several values make a flag an axis: `--data MUTAG --attack dba,cba --defense none,flame "
        "--seeds 10`. Flags override the file, if there is one.",
        without=("resume", "runtime"),
    ),
    "report": CustomCommand("cli.sweep:report"),
    "keys": CustomCommand("cli.keys:keys"),
    "split": CustomCommand("cli.deploy:split"),
    "server": ExperimentCommand(
        "deploy.server:serve",
        "federation.deployment_config:ServerConfig",
        "Run a federation with real clients, which dial in over mutual TLS.",
        log_every_step=True,
    ),
    "client": CustomCommand("cli.deploy:client"),
    "audit": ExperimentCommand(
        "experiments.audit.run:audit",
        "experiments.audit.config:AuditConfig",
        "Check a model for a backdoor, for robustness to edits, and for the risk of extraction.",
        argument="model",
    ),
    "harden": ExperimentCommand(
        "experiments.hardening.run:harden",
        "experiments.hardening.config:HardenConfig",
        "Retrain a model on data that you trust so that it ignores triggers, as a new file.",
        argument="model",
    ),
    "inspect": CustomCommand("cli.inspect:inspect"),
    "train": ExperimentCommand(
        "experiments.training.run:train",
        "experiments.training.config:TrainConfig",
        "Train a node classifier on one graph, and write its model file.",
    ),
    "predict": CustomCommand("cli.predict:predict"),
    "export": ExperimentCommand(
        "experiments.export.run:export",
        "experiments.export.config:ExportConfig",
        "Write a model as a plain PyG module and its state_dict, which need no Graphward.",
        argument="model",
    ),
    "nettack": ExperimentCommand(
        "experiments.nettack.run:nettack",
        "experiments.nettack.config:NettackConfig",
        "Find the few edits that flip a node's class, and try them on other models.",
    ),
    "prbcd": ExperimentCommand(
        "experiments.prbcd.run:prbcd",
        "experiments.prbcd.config:PrbcdConfig",
        "Flip a fraction of a graph's edges to lower a model's accuracy on all its test nodes.",
    ),
    "extract": ExperimentCommand(
        "experiments.extraction.run:extract",
        "experiments.extraction.config:ExtractConfig",
        "Copy a node classifier with a budget of queries, and score the copy.",
    ),
    "serve": CustomCommand("cli.deploy:serve"),
    "train-policy": ExperimentCommand(
        "experiments.extraction.policy_training:train_policy",
        "experiments.extraction.config:PolicyConfig",
        "Train the policy of `extract --selector gpa` by reinforcement learning.",
    ),
    "install-dgl": CustomCommand("cli.install_dgl:install_dgl"),
    "list": CustomCommand("cli.listing:list_names"),
    "forensics": CommandGroup(
        "Recover a backdoor's trigger, scan other models for it, and repair them.",
        {
            "decompose": ExperimentCommand(
                "experiments.forensics.commands:decompose",
                "experiments.forensics.config:DecomposeConfig",
                "Split triggered inputs into their clean versions and their trigger.",
                argument="model",
            ),
            "summarize": ExperimentCommand(
                "experiments.forensics.commands:summarize",
                "experiments.forensics.config:SummarizeConfig",
                "Cluster recovered triggers, and write a scanner for backdoors like them.",
                argument="decompositions",
            ),
            "scan": ExperimentCommand(
                "experiments.forensics.commands:scan",
                "experiments.forensics.config:ScanConfig",
                "Decide whether a model has a backdoor, by inverting a trigger for every class.",
                argument="model",
            ),
            "repair": ExperimentCommand(
                "experiments.forensics.commands:repair",
                "experiments.forensics.config:RepairConfig",
                "Unlearn a recovered trigger, and write a new model.",
                argument="model",
            ),
            "zoo": ExperimentCommand(
                "experiments.forensics.model_zoo:zoo",
                "experiments.forensics.config:ZooConfig",
                "Train small attacked models and their twins. Repeat the command to continue.",
            ),
            "demo": ExperimentCommand(
                "experiments.forensics.demonstration:demo",
                "experiments.forensics.config:DemoConfig",
                "Run all four steps on generated graphs and images, with no download.",
            ),
        },
    ),
    "oblivious": CommandGroup(
        "Private GCN inference on two non-colluding servers.",
        {
            "server": CustomCommand("cli.oblivious:run_server"),
            "dealer": CustomCommand("cli.oblivious:run_dealer"),
            "publish": CustomCommand("cli.oblivious:publish_input"),
            "update": CustomCommand("cli.oblivious:update_graph"),
            "query": CustomCommand("cli.oblivious:query_nodes"),
            "demo": ExperimentCommand(
                "experiments.oblivious.run:oblivious_demo",
                "experiments.oblivious.config:ObliviousDemoConfig",
                "Start every role, publish, query, update and query again, and check the answers.",
            ),
        },
    ),
}
