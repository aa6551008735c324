"""Flags, MLBATCH_* variables and the config file, all made from the one declaration in `settings`."""

import inspect
import os
import tomllib
from collections.abc import Callable, Collection
from dataclasses import fields
from typing import Annotated, Any

import typer
import typer.core

from mlbatch.errors import UsageError, suggestion
from mlbatch.settings import Settings, flag_name, switch

Command = Callable[..., None]
_FIELDS = {field.name: field for field in fields(Settings)}
_KEYS = (*_FIELDS, "predictions", "labels", "format")


class StrictCommand(typer.core.TyperCommand):
    """Refuses a single option that is given twice with two values. Left alone, the last would win in silence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = list(args)
        rest = super().parse_args(ctx, args)
        options = [each for each in self.params if isinstance(each, typer.core.TyperOption) and not each.multiple]
        parser = self.make_parser(ctx)  # A second parse, in which each option collects all its values.
        for option in options:
            if option.is_flag:
                for flags, value in ((option.opts, True), (option.secondary_opts, False)):
                    parser.add_option(option, flags, option.name, action="append_const", const=value)
            else:
                parser.add_option(option, option.opts, option.name, action="append")
        values = parser.parse_args(given)[0]
        for option in options:
            if len(set(values.get(option.name or "") or ())) > 1:
                ctx.fail(f"{option.opts[0]} is given more than once, with different values. Give it once.")
        return rest


def with_settings(without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Gives a command that takes `**flags` one flag for each setting."""

    def decorate(command: Command) -> Command:
        own = [each for each in inspect.signature(command).parameters.values() if each.kind != each.VAR_KEYWORD]
        added = [_parameter(name) for name in _FIELDS if name not in without]
        command.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in own + added}
        return command

    return decorate


def flag_of(name: str) -> Any:
    """The Typer option for a setting."""
    field, flag = _FIELDS[name], flag_name(name)
    about = field.metadata
    is_switch = about["parse"] is switch
    default = "" if is_switch or field.default in (None, ()) else f" Default: {field.default}."
    return typer.Option(
        f"{flag}/--no-{flag[2:]}" if is_switch else flag,
        *filter(None, [about["short"]]),
        help=about["help"] + default,
        metavar=about["metavar"] or None,
        show_default=False,
    )


def _parameter(name: str) -> inspect.Parameter:
    kind: Any = str | None
    if _FIELDS[name].metadata["parse"] is switch:
        kind = bool | None
    elif _is_repeatable(name):
        kind = list[str] | None
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, flag_of(name)]
    )


def _is_repeatable(name: str) -> bool:
    return name in _FIELDS and _FIELDS[name].default == ()


def gather(flags: dict[str, Any], config: str | None) -> dict[str, Any]:
    """Flags beat variables, which beat the file."""
    config = config or os.environ.get("MLBATCH_CONFIG")
    given = {name: value for name, value in flags.items() if value is not None and value != []}
    options = (_from_file(config) if config else {}) | _from_environment() | given
    if not options.get("predictions"):
        raise UsageError("Give the path of the predictions. 'mlbatch demo' shows an example.")
    return options


def _from_file(path: str) -> dict[str, Any]:
    from mlbatch.sources.small_files import read_text

    try:
        content = tomllib.loads(read_text(path, "--config"))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not TOML: {error}.") from None
    options = {key.lower().replace("-", "_"): value for key, value in content.items()}
    if unknown := [f"{path}: unknown key {key!r}.{suggestion(key, _KEYS)}" for key in options if key not in _KEYS]:
        raise UsageError("\n".join(unknown))
    return options


def _from_environment() -> dict[str, Any]:
    options: dict[str, Any] = {}
    for variable, text in os.environ.items():
        name = variable.removeprefix("MLBATCH_").lower()
        if not variable.startswith("MLBATCH_") or not text or name == "config":
            continue
        if name in _KEYS:
            options[name] = _as_list(variable, text) if _is_repeatable(name) and text.startswith("[") else text
        elif hint := suggestion(variable, (f"MLBATCH_{key.upper()}" for key in _KEYS), cutoff=0.9):
            # Only a near miss is an error: Kubernetes sets MLBATCH_PORT and the like for a service of that name.
            raise UsageError(f"Unknown variable {variable}.{hint}")
    return options


def _as_list(variable: str, text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        raise UsageError(f"""{variable} must be one value, or a list like ["a", "b"].""") from None
