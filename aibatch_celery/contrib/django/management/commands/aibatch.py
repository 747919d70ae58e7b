import argparse
from contextlib import redirect_stderr, redirect_stdout
from io import BytesIO, TextIOWrapper
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from .....api import current
from .....cli import main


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
        if self._typed is not None:
            if status := _run(self._typed):
                raise SystemExit(status)
            return
        # Some output is written as bytes, which a caller's StringIO would refuse.
        output, errors = (TextIOWrapper(BytesIO(), "utf-8") for _ in range(2))
        with redirect_stdout(output), redirect_stderr(errors):
            status = _run(list(args))
        self.stdout.write(_text(output), ending="")
        if status:
            raise CommandError(_text(errors) or f"aibatch exited with status {status}.", returncode=status)
        self.stderr.write(_text(errors), ending="")


def _run(words: list[str]) -> int:
    try:
        main(args=words, prog_name="manage.py aibatch", obj=current())
    except SystemExit as stop:
        return int(stop.code or 0)
    return 0


def _text(captured: TextIOWrapper) -> str:
    captured.seek(0)
    return captured.read()
