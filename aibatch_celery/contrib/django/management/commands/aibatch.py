import argparse
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from .....api import current
from .....cli import main
from .....core.errors import ConfigurationError


class Command(BaseCommand):
    help = "List, inspect and control LLM batches."
    requires_system_checks = ("aibatch",)
    _typed: list[str] | None = None
    """The words from the command line. `None` under `call_command`."""

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER)

    def run_from_argv(self, argv: list[str]) -> None:
        """Every word is the `aibatch` command's, but for the two options that Django has already acted on."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--settings")
        parser.add_argument("--pythonpath")
        _, self._typed = parser.parse_known_args(argv[2:])
        super().run_from_argv(argv[:2])

    def print_help(self, prog_name: str, subcommand: str) -> None:
        main(args=["--help"], prog_name=f"{prog_name} {subcommand}", standalone_mode=False)

    def handle(self, *args: str, **options: Any) -> None:
        try:
            client = current()
        except ConfigurationError as error:
            raise CommandError(error) from None
        stdout, stderr = options.get("stdout") or sys.stdout, options.get("stderr") or sys.stderr
        try:
            with redirect_stdout(stdout), redirect_stderr(stderr):
                main(args=self._typed or list(args), prog_name="manage.py aibatch", obj=client)
        except SystemExit as stop:
            if stop.code and self._typed is not None:
                raise
            if stop.code:
                raise CommandError(f"aibatch exited with status {stop.code}.") from None
