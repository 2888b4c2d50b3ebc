"""Registers the commands, and maps errors to exit codes. `jobs.py` creates a command for each of `JOB_KINDS`."""

from collections import Counter
from typing import Any

import click

from fimjob.cli.jobs import create_job_command, plan, run
from fimjob.cli.kube import fetch, prune, submit
from fimjob.cli.results import report, show
from fimjob.cli.terminal import print_message
from fimjob.errors import FimjobError
from fimjob.messages import is_close_name
from fimjob.spec.job import JOB_KINDS
from fimjob.spec.option_names import format_errors_for
from fimjob.version import __version__


class _CommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Reject an option that takes one value but is given twice. click would silently keep the last value."""
        name, command, command_args = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            command_context = click.Context(command, ctx, name)
            for param, use_count in Counter(
                command.make_parser(command_context).parse_args(list(command_args))[2]
            ).items():
                is_switch = isinstance(param, click.Option) and param.is_flag and not param.secondary_opts
                if use_count > 1 and not param.multiple and not is_switch:
                    raise click.UsageError(
                        f"{param.opts[0]} takes one value, but is given {use_count} times", command_context
                    )
        return name, command, command_args

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with format_errors_for("cli"):
                return super().invoke(ctx)
        except click.NoSuchOption as error:
            flags = [flag for flag in error.possibilities or () if is_close_name(error.option_name, flag)]
            raise click.NoSuchOption(error.option_name, possibilities=flags, ctx=error.ctx) from None
        except FimjobError as error:
            print_message(f"Error: {error}")
            ctx.exit(error.exit_code)
        except BrokenPipeError:
            # The reader closed the pipe, as `| head` does, which is not an error.
            ctx.exit(0)
        except KeyboardInterrupt:
            print_message("Interrupted")
            ctx.exit(130)


@click.group(
    cls=_CommandGroup,
    commands=[*map(create_job_command, JOB_KINDS), run, plan, show, report, submit, fetch, prune],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    epilog="Exit codes: 0 done, 1 failed while running, 2 bad options or input, 130 interrupted.",
)
@click.version_option(__version__, prog_name="fimjob", message="%(prog)s %(version)s")
def cli() -> None:
    """Find frequent itemsets, pairs and association rules exactly, inside a fixed memory limit."""
