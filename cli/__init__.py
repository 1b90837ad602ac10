"""The `sketchpair` command. Each subcommand parses its options, calls one library function and prints the result.

- `pairing`: demo, pair, review and fetch.
- `exporting`: export, edges and publish.
- `encoders`: train, evaluate, embed and search.
- `options`: the options that several subcommands share.
- `messages`: rewrites the Python parameters in the library's messages as flags.
"""

import errno
import os
import warnings
from functools import partial
from typing import Any, override

import click

from sketchpair import __version__
from sketchpair.errors import RunSummaryWarning, SketchpairError, convert_os_error

from . import encoders, exporting, pairing
from .messages import rewrite_parameters


class _CommandGroup(click.Group):
    """Rejects repeated options, and prints the library's errors and warnings as plain lines."""

    @override
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Only a program's entry point calls the group. Arrow's default allocator reserves a gigabyte at once, which
        # leaves little else to a job with a memory limit.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        return super().__call__(*args, **kwargs)

    @override
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, command_args = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _check_no_repeated_options(click.Context(command, ctx), command_args)
        return name, command, command_args

    @override
    def invoke(self, ctx: click.Context) -> Any:
        from sketchpair import progress  # it imports rich, which --help does not need

        format_message = partial(rewrite_parameters, context=ctx)
        with warnings.catch_warnings(action="ignore", category=RunSummaryWarning):  # the commands print the summary
            if ctx.params["quiet"]:  # skipped input is still reported
                warnings.showwarning = lambda message, *_, **__: click.echo(format_message(str(message)), err=True)
            progress.show(not ctx.params["quiet"], format_message=format_message)
            try:
                return super().invoke(ctx)
            except MemoryError as error:
                raise click.ClickException("Out of memory. Free some, or use a smaller input.") from error
            except SketchpairError as error:
                raise click.ClickException(format_message(str(error))) from error
            except OSError as error:
                if error.errno == errno.EPIPE:  # click exits quietly, as after `| head`
                    raise
                raise click.ClickException(str(convert_os_error(error))) from error
            finally:
                progress.show(False)


def _check_no_repeated_options(context: click.Context, args: list[str]) -> None:
    """Reject a repeated single-value option, of which click would silently keep the last value."""
    _, _, parsed_parameters = context.command.make_parser(context).parse_args(list(args))
    for parameter in parsed_parameters:
        takes_one_value = isinstance(parameter, click.Option) and not (parameter.is_flag or parameter.multiple)
        if takes_one_value and parsed_parameters.count(parameter) > 1:
            raise click.UsageError(f"{parameter.opts[0]} is given twice, and takes one value.")


@click.group(
    cls=_CommandGroup,
    commands=[*pairing.COMMANDS, *exporting.COMMANDS, *encoders.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__, prog_name="sketchpair")
@click.option("-q", "--quiet", is_flag=True, help="Hide progress bars and status messages.")
def main(quiet: bool) -> None:
    """Turn a directory of photos into a sketch-photo dataset of real human sketches."""
