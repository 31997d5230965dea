"""The trigger file and the scanner file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from graphward.attacks.backdoor.fragments import parse_fragment
from graphward.core.errors import GraphwardError, require_format
from graphward.core.storage import write_atomically
from graphward.core.tensor_files import read_versioned, write_versioned
from graphward.defenses.forensics.families import RecoveredTrigger
from graphward.defenses.forensics.registry import TRIGGER_CLASSES
from graphward.defenses.forensics.scanner import ATTRIBUTES, FORMAT_VERSION, AttributeRange, Scanner

TRIGGER_FILE, SCANNER_FILE = "trigger.safetensors", "scanner.json"
STATE_DICT_FILE = "weights.safetensors"
_MAX_SCANNER_BYTES = 2**26
_TRIGGER_FORMAT_VERSION = 1


@dataclass(frozen=True)
class TriggerSet:
    target_class: str
    triggers: Sequence[RecoveredTrigger]
    attributes: Sequence[dict[str, float]]
    target_label: str | None = None

    @property
    def family(self) -> str:
        return self.triggers[0].family

    def save(self, directory: Path) -> None:
        arrays = {
            f"{index}.{name}": np.ascontiguousarray(array)
            for index, trigger in enumerate(self.triggers)
            for name, array in trigger.arrays.items()
        }
        header: dict[str, Any] = {"form": self.family, "target_class": self.target_class}
        header["attributes"] = self.attributes
        header |= {"target_label": self.target_label} if self.target_label else {}
        write_versioned(directory / TRIGGER_FILE, arrays, header, _TRIGGER_FORMAT_VERSION)


def _locate_file(source: str, name: str, hint: str) -> Path:
    path = Path(source).expanduser()
    if not (path := path / name if path.is_dir() else path).is_file():
        raise GraphwardError(f"There is no file {path}. {hint}")
    return path


def read_triggers(source: str) -> TriggerSet:
    path = _locate_file(source, TRIGGER_FILE, "decompose writes it, as does a positive scan.")
    with read_versioned(path, _TRIGGER_FORMAT_VERSION, "a file of triggers") as file:
        family, rows = file.header["form"], file.header["attributes"]
        arrays: list[dict[str, np.ndarray]] = [{} for _ in rows]
        for key, array in file.load_arrays().items():
            index, name = key.split(".")
            arrays[int(index)][name] = array
        if not arrays or not all(arrays):
            raise ValueError("a trigger has no arrays")
        triggers = [TRIGGER_CLASSES[family](family, entry) for entry in arrays]
        attributes = [
            {name: AttributeRange(mean=row[name], deviation=1).mean for name in ATTRIBUTES[family]}
            for row in rows
        ]
        for smiles in (smiles for trigger in triggers for smiles in trigger.list_fragments()):
            parse_fragment(smiles)
        label = file.header.get("target_label")
        return TriggerSet(
            str(file.header["target_class"]), triggers, attributes, label and str(label)
        )


def write_scanner(directory: Path, scanner: Scanner) -> None:
    write_atomically(directory / SCANNER_FILE, scanner.model_dump_json() + "\n")


def read_scanner(source: str) -> Scanner:
    path = _locate_file(source, SCANNER_FILE, "`graphward forensics summarize` writes a scanner.")
    try:
        if path.stat().st_size > _MAX_SCANNER_BYTES:
            raise GraphwardError(f"{path} is over 64 MiB, too large for a scanner.")
        content = json.loads(path.read_bytes())
        require_format(content["format_version"], (1, FORMAT_VERSION), path)
        return Scanner.model_validate(content | {"format_version": FORMAT_VERSION})
    except ValidationError as error:
        detail = error.errors()[0]
        location = ".".join(map(str, detail["loc"])) or "the file"
        raise GraphwardError(f"{path} is not a scanner; {location}: {detail['msg']}.") from None
    except (OSError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise GraphwardError(f"{path} is not a scanner, or is damaged: {error}.") from None
