"""The commands that concern no one batch."""

import contextlib
import threading
from datetime import datetime
from typing import Any

import click

from ..exits import Exit, Refused
from ..target import Target
from ..terminal import as_number, count, dollars, print_json, print_table, say
from .base import command, json_option

_DAY = click.DateTime(["%Y-%m-%d"])


@command("spend")
@click.option(
    "--by", type=click.Choice(["day", "model", "tag"]), multiple=True, help="May be repeated. Default: day."
)
@click.option("--since", type=_DAY, metavar="YYYY-MM-DD", help="The first day, in UTC.")
@click.option("--until", type=_DAY, metavar="YYYY-MM-DD", help="The last day.")
@json_option
def spend(
    target: Target, by: tuple[Any, ...], since: datetime | None, until: datetime | None, as_json: bool
) -> None:
    """Sum what the stored batches cost."""
    groups: list[Any] = list(dict.fromkeys(by or ["day"]))
    sums = target.client.spend(
        groups, since=since.date() if since else None, until=until.date() if until else None
    )
    rows = [
        {name: getattr(item, name) for name in groups}
        | {"input_tokens": item.usage.input_tokens, "output_tokens": item.usage.output_tokens}
        | {"cost": as_number(item.cost), "list_cost": as_number(item.list_cost)}
        for item in sums
    ]
    if as_json:
        print_json(rows)
    elif not rows:
        say("Nothing was spent.")
    else:
        print_table(
            [*map(str.capitalize, groups), "Tokens in", "Tokens out", "Cost", "At full price"],
            (
                [*names, f"{tokens_in:,}", f"{tokens_out:,}", dollars(cost), dollars(list_cost)]
                for *names, tokens_in, tokens_out, cost, list_cost in map(dict.values, rows)
            ),
        )


@command("refresh-prices")
@click.option("--base-url", metavar="URL", help="Of the catalog. Default: OpenRouter's.")
@json_option
def refresh_prices(target: Target, base_url: str | None, as_json: bool) -> None:
    """Download today's prices into the store, for every worker."""
    if target.is_simulated and not base_url:
        raise Refused("A simulation reaches no real catalog. Leave out --simulate, or give --base-url.")
    models = target.client.refresh_prices(base_url)
    if as_json:
        print_json({"models": models})
    else:
        say(f"Stored the prices of {count(models, 'model')}.", err=False)


@command("doctor")
@click.option("--provider", "providers", multiple=True, metavar="NAME", help="Also check this one's key.")
@click.option("--queue", metavar="NAME", help="Check this queue in place of the usual one.")
@click.option("--online", is_flag=True, help="Try each key at its vendor, with a free call.")
@click.option(
    "--timeout",
    type=click.FloatRange(0, 600, min_open=True),
    default=2,
    metavar="SECONDS",
    help="How long the broker and the workers get to answer. Default: 2.",
)
@json_option
def doctor(target: Target, as_json: bool, **options: Any) -> Exit:
    """Check the store, broker, workers, keys and settings."""
    from ..doctor import Doctor

    findings = list(Doctor(target, **options).findings())
    if as_json:
        print_json([finding._asdict() for finding in findings])
    else:
        print_table(["", "", ""], ([f.level, f.check, f"{f.message} {f.fix or ''}"] for f in findings))
    return Exit.FAILED if any(finding.level == "problem" for finding in findings) else Exit.SUCCESS


@click.command("simulate")
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(0, 65_535), default=8089, metavar="N", help="Default: 8089.")
@click.option(
    "--duration", type=click.FloatRange(0), default=10, metavar="SECONDS", help="Of a batch. Default: 10."
)
def simulate(host: str, port: int, duration: float) -> None:
    """Serve simulated vendors, for an app to develop against."""
    from ...testing.simulator import Simulator

    try:
        simulator = Simulator(duration=duration).serve(host, port)
    except OSError as error:
        raise Refused(f"Cannot listen on {host}:{port}: {error.strerror}. Try --port 0.") from None
    with simulator, contextlib.suppress(KeyboardInterrupt):
        url = simulator.url
        click.echo(url)
        say("Answers are made up, and Ctrl-C stops the server. To send requests here:")
        say(f"  export OPENAI_BASE_URL={url}/openai/v1 OPENAI_API_KEY=sim-key")
        say(f"  export ANTHROPIC_BASE_URL={url}/anthropic ANTHROPIC_API_KEY=sim-key")
        say("Or for every vendor, with provider_settings from aibatch_celery.testing.simulator:")
        say(f'  app.conf.aibatch_providers = provider_settings("{url}")')
        threading.Event().wait()


COMMANDS = (spend, refresh_prices, doctor, simulate)
