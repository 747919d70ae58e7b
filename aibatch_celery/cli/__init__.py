"""The `aibatch` command.

Celery imports this for every `celery` command, so the declarations import only Click.
"""

import click

from .commands import batches, fleet, run
from .commands.base import target_options


@click.group("aibatch", context_settings={"help_option_names": ["-h", "--help"]})
@target_options
@click.version_option(package_name="aibatch-celery", message="aibatch %(version)s")
def main(**_: object) -> None:
    """Run a file of prompts as a half-price LLM batch, and look after batches.

    \b
    Try it, with no key:
      aibatch run tickets.csv --model openai:gpt-5-mini --simulate

    Without -A, the work is done in this process, on a store in your data folder.
    """


for _command in (run.run, *batches.COMMANDS, *fleet.COMMANDS):
    main.add_command(_command)
