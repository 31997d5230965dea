"""The configs of the forensics commands. Free of heavy imports."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, model_validator

from graphward.attacks.registry import NO_ATTACK, is_attack
from graphward.core.applicability import Condition
from graphward.core.config import ColumnsConfig, JobConfig, OptionalDevice, define_setting
from graphward.core.errors import format_suggestion
from graphward.defenses.forensics.defaults import DECOMPOSITION_STEPS, MAX_TRAINING_IMAGES
from graphward.models.shapes import MAX_DEPTH, MAX_EPOCHS, MAX_WIDTH, MIN_WIDTH, LayerKind

GRAPH_ATTACKS = ("dba", "dense", "sparse", "features")
IMAGE_ATTACKS = ("patch", "moving-patch", "blend", "reflection", "sinusoid", "warp", "filter")
MIN_SAMPLES, MAX_TRIGGERED = 20, 100
_REFERENCE_SETTINGS = ("data", "label", "smiles", "samples", "steps")


def _split_names(value: Any) -> Any:
    text = " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return text.lower().replace("_", "-").replace(",", " ").split()


def define_source(group: str, description: str) -> Any:
    """Define a setting that names a file or a dataset, and so may not be empty."""
    return define_setting(group, description, min_length=1)


def require_level_settings(requirement: str, *names: str) -> Condition:
    """Return the condition that the level lists `names` in the fact `level_settings`."""
    return Condition(names, requirement, lambda *, level_settings: names[0] in level_settings)


Paths = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]
Steps = Annotated[int, define_setting("Training", "Optimization steps.", ge=1, le=100_000)]


class ModelCodeConfig(ColumnsConfig):
    """The settings that load a model of a user's class."""

    conditions: ClassVar[tuple[Condition, ...]] = (
        Condition(["code"], "a model of your own class", lambda *, is_custom: is_custom),
        Condition(
            ["features"],
            "a state_dict of a graph model, since a Graphward model file records its features",
            lambda *, selects_features: selects_features,
            accepted_values=["auto"],
        ),
    )

    code: str | None = define_setting(
        "Model", "For a model of your own: its class, as file.py:Name.", None
    )
    features: Literal["auto", "labels", "attributes", "degrees", "ogb"] = define_setting(
        "Model", "For a state_dict: the node features that it was trained on.", "auto"
    )
    device: OptionalDevice = "cpu"


class ModelSourceConfig(ModelCodeConfig):
    """Adds the choice of one of a model's label columns."""

    conditions: ClassVar[tuple[Condition, ...]] = (
        Condition(
            ["target_label"],
            "a multi-label or regression model",
            lambda *, has_label_columns: has_label_columns,
        ),
    )

    target_label: str | None = define_setting(
        "Attack", "The assay or regression column (the run's attacked one, or the first).", None
    )


class SampleConfig(ModelSourceConfig, JobConfig):
    object_fields = frozenset({"model", "data", "triggered", "reference", "decompositions"})

    data: Annotated[
        str | None,
        define_source(
            "Data",
            "Clean inputs: graphs, a node model's graph, images, or a name (the run's test set).",
        ),
    ] = None
    samples: int = define_setting(
        "Data", "Clean inputs to work with; others are held out.", 100, ge=10, le=10_000
    )

    def get_input_options(self) -> dict[str, Any]:
        names = {"model", "weights", "data", "label", "smiles", "samples", "seed"}
        names |= {"code", "features", "objective", "target_label", "device"}
        return {name: self.get_source(name) for name in names & vars(self).keys()}


class ModelJobConfig(SampleConfig):
    model: Annotated[
        str,
        define_source("Model", "A run directory, a model file, a state_dict, or module:factory."),
    ]
    weights: Annotated[
        str | None, define_source("Model", "For module:factory: its safetensors file.")
    ] = None


class TriggeredConfig(ModelJobConfig):
    triggered: Annotated[
        str | None,
        define_source(
            "Data",
            "Triggered inputs with their true labels; for nodes, a graph in which only the "
            "victims have one (ten, made with the run's own trigger).",
        ),
    ] = None
    target_class: str | None = define_setting(
        "Attack", "The attacker's class (where most triggered inputs go).", None
    )
    form: Literal[
        "auto", "subgraph", "features", "fragment", "attached", "patch", "blend", "filter", "warp"
    ] = define_setting("Attack", "The trigger's form; auto tries each.", "auto")


class DecomposeConfig(TriggeredConfig):
    job = "forensics decompose"

    steps: Steps = DECOMPOSITION_STEPS


class CalibrationConfig(SampleConfig):
    reference: Paths = define_setting(
        "Defence", "Clean models that set the threshold: a zoo, run or model file. Repeatable.", ()
    )
    steps: int | None = define_setting(
        "Training", "Inversion steps (the scanner's; or else 30).", None, ge=1, le=100_000
    )


class SummarizeConfig(CalibrationConfig):
    job = "forensics summarize"
    conditions = (
        Condition(
            [*_REFERENCE_SETTINGS, "code", "features", "target_label", "device"],
            "--reference, the clean models to calibrate on",
            lambda reference: reference,
        ),
    )

    decompositions: Annotated[Paths, define_source("Data", "Directories that decompose wrote.")]


class ScanConfig(CalibrationConfig, ModelJobConfig):
    job = "forensics scan"

    scanner: Annotated[
        str | None,
        define_source("Defence", "A scanner file, or its directory (unguided inversion)."),
    ] = None


class RepairConfig(TriggeredConfig):
    job = "forensics repair"
    conditions = (
        Condition(
            ["form", "target_class"],
            "a repair with no --trigger, since that file fixes the form and the class",
            lambda trigger: trigger is None,
        ),
    )

    trigger: Annotated[
        str | None, define_source("Attack", "The output of decompose or scan (decompose now).")
    ] = None
    steps: Steps = 200
    learning_rate: float = define_setting("Training", "Adam's step size.", 0.002, gt=0)


class DemoConfig(JobConfig):
    job = "forensics demo"

    seed: int = define_setting("Run", "Decides every random choice.", 0, ge=0, le=2**31)
    device: OptionalDevice = "cpu"


class ZooConfig(ColumnsConfig, JobConfig):
    job = "forensics zoo"
    conditions = (
        require_level_settings("image data", "images"),
        require_level_settings("graph data", "layer", "depth"),
        Condition(
            ["poison_rate"],
            "--attacks other than none",
            lambda attacks: not attacks or any(map(is_attack, attacks)),
        ),
    )

    data: Annotated[
        str, define_source("Data", "Graphs, an npz of images, or a name such as NCI1 or MNIST.")
    ]
    images: int = define_setting(
        "Data", "images: how many each model trains on, at most.", MAX_TRAINING_IMAGES, ge=100
    )
    models: int = define_setting(
        "Run", "Seeds; each gives an attacked model and its twin.", 20, ge=1, le=1000
    )
    attacks: Annotated[tuple[str, ...], BeforeValidator(_split_names)] = define_setting(
        "Attack",
        f"Used in rotation (all). none gives clean models. Graphs: {', '.join(GRAPH_ATTACKS)}. "
        f"Images: {', '.join(IMAGE_ATTACKS)}.",
        (),
    )
    poison_rate: float | None = define_setting(
        "Attack", "Fraction of an attacker's data to poison (0.1; dba 0.2).", None, gt=0, le=1
    )
    layer: LayerKind = define_setting("Model", "graphs: the message-passing layer.", "gcn")
    width: int = define_setting("Model", "Hidden width.", 32, ge=MIN_WIDTH, le=MAX_WIDTH)
    depth: int = define_setting("Model", "graphs: number of layers.", 3, ge=1, le=MAX_DEPTH)
    epochs: int | None = define_setting(
        "Training", "Passes (20 over graphs, 4 over images).", None, ge=1, le=MAX_EPOCHS
    )
    device: OptionalDevice = "cpu"

    @model_validator(mode="after")
    def _validate_attacks(self) -> Self:
        choices = (NO_ATTACK, *GRAPH_ATTACKS, *IMAGE_ATTACKS)
        for name in self.attacks:
            if name not in choices:
                raise ValueError(f"There is no attack {name!r}.{format_suggestion(name, choices)}")
        return self
