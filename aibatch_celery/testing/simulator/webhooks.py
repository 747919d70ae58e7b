"""Signing webhook events, and sending them to loopback addresses only."""

import base64
import hmac
import ipaddress
from typing import NamedTuple

import httpx


class Webhook(NamedTuple):
    url: str
    secret: str | None


class Delivery(NamedTuple):
    url: str
    headers: dict[str, str]
    body: bytes


def standard_signature(secret: str | None, event_id: str, sent_at: int, body: bytes) -> dict[str, str]:
    """The headers of the Standard Webhooks scheme."""
    headers = {"webhook-id": event_id, "webhook-timestamp": str(sent_at)}
    if secret:
        key = base64.b64decode(secret[6:]) if secret.startswith("whsec_") else secret.encode()
        digest = hmac.digest(key, f"{event_id}.{sent_at}.".encode() + body, "sha256")
        headers["webhook-signature"] = "v1," + base64.b64encode(digest).decode()
    return headers


def timed_signature(secret: str, sent_at: int, separator: str, body: bytes) -> str:
    digest = hmac.digest(secret.encode(), f"{sent_at}{separator}".encode() + body, "sha256")
    return f"t={sent_at},v1={digest.hex()}"


def is_loopback(url: str) -> bool:
    try:
        host = httpx.URL(url).host
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except (ValueError, httpx.InvalidURL):
        return False


def send(delivery: Delivery) -> bool:
    """Whether the receiver took the event."""
    if not is_loopback(delivery.url):
        return False
    headers = {"content-type": "application/json", **delivery.headers}
    try:
        return httpx.post(delivery.url, content=delivery.body, headers=headers, trust_env=False).is_success
    except httpx.TransportError:
        return False
