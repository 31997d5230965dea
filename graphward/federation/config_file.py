"""Reading the settings that a federation's run directory stores."""

from pathlib import Path

from graphward.core.config import ConfigContext
from graphward.core.config_file import SETTINGS_FILE, read_toml, validate_config
from graphward.core.storage import require_empty_directory
from graphward.federation.config import RunConfig, Settings
from graphward.federation.deployment_config import ServerConfig


def load_stored_config(
    directory: Path, *, is_legacy_result: bool = False
) -> Settings | ServerConfig:
    """Return a run's settings as stored. None counts as explicit, so none is refused on reuse."""
    values = read_toml(directory / SETTINGS_FILE)
    config_class: type[Settings | ServerConfig]
    config_class = ServerConfig if values.get("job") == ServerConfig.job else Settings
    if is_legacy_result:
        values = config_class.add_legacy_defaults(values)
    return validate_config(config_class, values).with_context(ConfigContext(explicit={}))


def load_resumed_config[Config: RunConfig](settings: Config) -> Config | None:
    """Return the resumed run's stored settings, or None for a new run in an empty directory."""
    if settings.out is None:
        return None
    directory = Path(settings.out).expanduser()
    if not (directory / SETTINGS_FILE).exists():
        require_empty_directory(directory)
        return None
    if not settings.resume:
        require_empty_directory(directory, "choose another --out, or continue it with --resume")
    values = read_toml(directory / SETTINGS_FILE)
    if settings.trigger_kind != "auto":
        values.setdefault("trigger_kind", "subgraph")  # a run with fragments always stores it
    return validate_config(type(settings), values)
