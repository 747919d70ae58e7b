"""Vendors' webhooks, for any web framework. A verified event only makes its batch poll now."""

import base64
import hmac
import os
import re
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any, NamedTuple

from pydantic_core import from_json

from ..client import Client
from ..core.errors import StoreError
from ..core.record import Part
from ..engine import keys, links
from ..engine.context import Engine, logger

MAX_BODY_BYTES = 64 * 1024
TOLERANCE_SECONDS = 300


class Reply(NamedTuple):
    status: int
    text: str


ACCEPTED = Reply(HTTPStatus.OK, "Accepted.")
IGNORED = Reply(HTTPStatus.OK, "Nothing to do.")
MALFORMED = Reply(HTTPStatus.BAD_REQUEST, "The body is not an event.")
FORGED = Reply(HTTPStatus.UNAUTHORIZED, "The signature does not match.")
STALE = Reply(HTTPStatus.UNAUTHORIZED, "The timestamp is missing, or over five minutes off.")
NO_SECRET = Reply(HTTPStatus.UNAUTHORIZED, "This provider has no usable webhook_secret.")
UNKNOWN = Reply(HTTPStatus.NOT_FOUND, "No provider with webhooks has this name.")
TOO_LARGE = Reply(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"An event has at most {MAX_BODY_BYTES:,} bytes.")
TRY_LATER = Reply(HTTPStatus.SERVICE_UNAVAILABLE, "The batch cannot be looked up yet. Send this again.")


class Signed(NamedTuple):
    """What a delivery's headers claim."""

    timestamp: str
    preamble: str
    """Signed ahead of the body."""
    signatures: list[str]


class StandardWebhooks:
    """The scheme of standardwebhooks.com."""

    def read(self, headers: Mapping[str, str]) -> Signed:
        timestamp = headers.get("webhook-timestamp", "")
        signatures = [word.removeprefix("v1,") for word in headers.get("webhook-signature", "").split()]
        return Signed(timestamp, f"{headers.get('webhook-id', '')}.{timestamp}.", signatures)

    def key(self, secret: str) -> bytes:
        if not secret.startswith("whsec_"):
            return secret.encode()
        try:
            return base64.b64decode(secret.removeprefix("whsec_") + "==")
        except ValueError:
            return b""

    def spell(self, digest: bytes) -> str:
        return base64.b64encode(digest).decode()


class TimedHeader(NamedTuple):
    """One header of the form `t=<seconds>,v1=<hex>`."""

    name: str
    separator: str

    def read(self, headers: Mapping[str, str]) -> Signed:
        fields = [field.strip().partition("=") for field in headers.get(self.name, "").split(",")]
        timestamp = next((value for name, _, value in fields if name == "t"), "")
        signatures = [value for name, _, value in fields if name == "v1"]
        return Signed(timestamp, timestamp + self.separator, signatures)

    def key(self, secret: str) -> bytes:
        return secret.encode()

    def spell(self, digest: bytes) -> str:
        return digest.hex()


class Sender(NamedTuple):
    """How one vendor signs and words its events."""

    scheme: StandardWebhooks | TimedHeader
    secret_variable: str | None = None
    has_secret_per_batch: bool = False
    id_field: str = "id"
    id_prefix: str = ""
    """A start that the vendor's batch ids have, and its events may leave out."""


_OPENAI = Sender(StandardWebhooks(), secret_variable="OPENAI_WEBHOOK_SECRET")
SENDERS = {
    "openai": _OPENAI,
    "azure": _OPENAI,
    "gemini": Sender(StandardWebhooks(), id_prefix="batches/"),
    "openrouter": Sender(TimedHeader("x-openrouter-signature", ",")),
    "gateway": Sender(
        TimedHeader("x-ai-gateway-signature", "."), has_secret_per_batch=True, id_field="jobId"
    ),
}


class Event(NamedTuple):
    type: str
    provider_batch_id: str


class _Answer(Exception):
    def __init__(self, reply: Reply) -> None:
        self.reply = reply


def receive(client: Client, provider: str, headers: Mapping[str, str], body: bytes) -> Reply:
    """Handle one delivery for the provider of this name. Read at most `MAX_BODY_BYTES + 1` of `body`."""
    config = client.settings.providers.get(provider, {})
    vendor = config.get("type") or provider
    if vendor not in SENDERS:
        return UNKNOWN
    if len(body) > MAX_BODY_BYTES:
        return TOO_LARGE
    try:
        lowered = {name.lower(): value for name, value in headers.items()}
        event = _verified_event(client.engine, vendor, config, lowered, body)
        # Not every vendor signs its event ids, but a batch has at most one event of each type.
        if client.poll_now(vendor, event.provider_batch_id, event.type):
            return ACCEPTED
        _active_part(client.engine, vendor, event.provider_batch_id)
        return IGNORED
    except StoreError as error:
        logger.warning("A webhook for %s is left for its next delivery: %s", provider, error)
        return TRY_LATER
    except _Answer as answer:
        if answer.reply.status == HTTPStatus.UNAUTHORIZED:
            logger.warning("A webhook for %s was refused. %s", provider, answer.reply.text)
        return answer.reply


def account_secret(sender: Sender, config: Mapping[str, Any]) -> str | Callable[[], str | None] | None:
    return config.get("webhook_secret") or (sender.secret_variable and os.environ.get(sender.secret_variable))


def _verified_event(
    engine: Engine, vendor: str, config: Mapping[str, Any], headers: Mapping[str, str], body: bytes
) -> Event:
    sender = SENDERS[vendor]
    signed = sender.scheme.read(headers)
    is_time = re.fullmatch("[0-9]{1,12}", signed.timestamp)
    if not is_time or abs(int(signed.timestamp) - engine.clock()) > TOLERANCE_SECONDS:
        raise _Answer(STALE)
    if sender.has_secret_per_batch:
        secret: str | None = _batch_secret(engine, vendor, _read_event(sender, body))
    else:
        given = account_secret(sender, config)
        secret = given() if callable(given) else given
    if not (key := sender.scheme.key((secret or "").strip())):
        raise _Answer(NO_SECRET)
    message = signed.preamble.encode(errors="replace") + body
    expected = sender.scheme.spell(hmac.digest(key, message, "sha256"))
    if not any(offered.isascii() and hmac.compare_digest(offered, expected) for offered in signed.signatures):
        raise _Answer(FORGED)
    return _read_event(sender, body)


def _read_event(sender: Sender, body: bytes) -> Event:
    try:
        document = from_json(body)
    except ValueError:
        raise _Answer(MALFORMED) from None
    match document:
        case {"type": str(kind)} if not kind.startswith("batch."):
            raise _Answer(IGNORED)
        case {"type": str(kind), "data": {sender.id_field: str(batch_id)}}:
            return Event(kind, sender.id_prefix + batch_id.removeprefix(sender.id_prefix))
    raise _Answer(MALFORMED)


def _batch_secret(engine: Engine, vendor: str, event: Event) -> str:
    # The secret comes in the reply to the create, which the event may have overtaken.
    if links.follow(engine, links.vendor_name(vendor, event.provider_batch_id))[0] is None:
        raise _Answer(TRY_LATER)
    part = _active_part(engine, vendor, event.provider_batch_id)
    if part is None or not part.webhook_secret:
        raise _Answer(IGNORED)
    return part.webhook_secret


def _active_part(engine: Engine, vendor: str, provider_batch_id: str) -> Part | None:
    """Asks for the event again if the worker has the vendor's id, and has yet to store it in the part."""
    link, _ = links.follow(engine, links.vendor_name(vendor, provider_batch_id))
    record = keys.behind(engine, link)
    for part in record.parts if record else ():
        if part.active and part.provider_batch_id == provider_batch_id:
            return part
        if part.active and link and part.token == link.token:
            raise _Answer(TRY_LATER)
    return None
