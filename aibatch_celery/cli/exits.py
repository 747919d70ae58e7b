"""How the command ends."""

from enum import IntEnum
from typing import IO, Any

import click

from .terminal import printable


class Exit(IntEnum):
    SUCCESS = 0
    FAILED = 1
    REFUSED = 2
    """The options or the input are wrong, and nothing was bought."""
    SOME_FAILED = 3
    INTERRUPTED = 130


class Failed(click.ClickException):
    exit_code = Exit.FAILED.value

    def show(self, file: IO[Any] | None = None) -> None:
        click.echo(f"Error: {printable(self.message)}", file=file, err=True)


class Refused(Failed):
    exit_code = Exit.REFUSED.value
