"""Rewrites the Python parameters that the library's messages name in backticks as command-line flags."""

import ast
import re
import shlex
from typing import Any, cast

import click

# A message may advise on these commands from any other, as `pair` does on exporting.
FALLBACK_COMMANDS = ("pair", "export")
_PARAMETER_PATTERN = re.compile(r"`(?P<name>[a-z][a-z0-9_]*)(?:=(?P<value>[^`]+))?`")


def rewrite_parameters(message: str, context: click.Context) -> str:
    """Replace each backticked parameter with its flag.

    For example, `k` becomes --k, `drop_missing=True` becomes --drop-missing, and `match='edges'` becomes --match edges.

    Args:
        message: An error, a warning, a log line or a summary line from the library.
        context: Any context of the current invocation. A name is looked up among the parameters of its subcommand,
            and then among those of `FALLBACK_COMMANDS`.

    Returns:
        The rewritten message. Other text in backticks is unchanged.
    """
    root_context = context.find_root()
    commands = cast(click.Group, root_context.command).commands
    parameters: dict[str | None, click.Parameter] = {}
    for command_name in filter(None, (root_context.invoked_subcommand, *FALLBACK_COMMANDS)):
        for parameter in commands[command_name].params:
            parameters.setdefault(parameter.name, parameter)

    def rewrite_match(match: re.Match[str]) -> str:
        parameter = parameters.get(match["name"])
        return _format_parameter(parameter, match["value"]) if parameter else match[0]

    return _PARAMETER_PATTERN.sub(rewrite_match, message)


def print_message(message: str) -> None:
    """Print one of the library's summary lines on standard output, with flags for its parameters."""
    click.echo(rewrite_parameters(message, click.get_current_context()))


def _format_parameter(parameter: click.Parameter, value_source: str | None) -> str:
    """Return the command-line form of `parameter`. `value_source` is its value as Python source, if it has one."""
    name = parameter.opts[0] if isinstance(parameter, click.Option) else parameter.human_readable_name
    if value_source is None:
        return name
    try:
        value = ast.literal_eval(value_source)
    except SyntaxError, ValueError:  # a placeholder, as in `sketches=PATH`
        return f"{name} {value_source}"
    if value is True:
        return name
    if value is False and parameter.secondary_opts:
        return parameter.secondary_opts[0]
    if value is False or value is None:
        return f"no {name}"
    values = value if parameter.multiple and isinstance(value, list | tuple) else [value]
    return " ".join(f"{name} {shlex.quote(_format_value(item))}" for item in values)


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return ",".join(f"{key}={item}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return str(value)
