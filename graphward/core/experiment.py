"""The calling convention that all experiments share."""

from annotationlib import Format
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from typing import Any, Concatenate

from graphward.core.callbacks import Callback, resolve_callback
from graphward.core.config import BaseConfig
from graphward.core.config_file import load_config

type Implementation[Config, Returned] = Callable[Concatenate[Config, Callback, ...], Returned]

_SHARED_ARGUMENTS = """\
    config: A TOML file or a config object, whose values `overrides` replace.
    callback: Receives progress events.
"""


def experiment[Config: BaseConfig, Returned](
    config_class: type[Config], *, argument: str | None = None
) -> Callable[[Implementation[Config, Returned]], Callable[..., Returned]]:
    """Turn `function(settings, callback)` into `function(config, *, callback, **overrides)`.

    `config` is a TOML file or a `config_class`, and `overrides` are settings that replace its
    values. Keyword-only parameters of the decorated function are passed through. `argument` names
    a setting to accept as the first positional argument, before `config`.
    """

    def decorate(run: Implementation[Config, Returned]) -> Callable[..., Returned]:
        @wraps(run)
        def call(*args: Any, **kwargs: Any) -> Returned:
            arguments = public_signature.bind(*args, **kwargs).arguments
            overrides = arguments.pop("overrides", {})
            if argument and (value := arguments.pop(argument, None)) is not None:
                overrides[argument] = value
            settings = load_config(config_class, arguments.pop("config", None), overrides)
            has_rounds = "rounds" in config_class.model_fields
            callback = resolve_callback(arguments.pop("callback", None), has_rounds=has_rounds)
            return run(settings, callback, **arguments)

        run_signature = signature(run, annotation_format=Format.STRING)
        names = [argument, "config"] if argument else ["config"]
        parameters = [
            *(Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=None) for name in names),
            Parameter("callback", Parameter.KEYWORD_ONLY, default=None),
            *list(run_signature.parameters.values())[2:],
            Parameter("overrides", Parameter.VAR_KEYWORD),
        ]
        public_signature = run_signature.replace(parameters=parameters)
        call.__signature__ = public_signature  # type: ignore[attr-defined]
        call.__doc__ = (run.__doc__ or "").replace("Args:\n", "Args:\n" + _SHARED_ARGUMENTS, 1)
        return call

    return decorate
