"""HTTP calls and replies, apart from how they travel."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qs, urlsplit

from pydantic_core import from_json, to_json

from .answers import Json

Handler = TypeVar("Handler", bound=Callable[..., Any])

# The gRPC number and name that go with an HTTP status.
GRPC_CODES = {
    400: (3, "INVALID_ARGUMENT"),
    401: (16, "UNAUTHENTICATED"),
    403: (7, "PERMISSION_DENIED"),
    404: (5, "NOT_FOUND"),
    429: (8, "RESOURCE_EXHAUSTED"),
    500: (13, "INTERNAL"),
    503: (14, "UNAVAILABLE"),
    504: (4, "DEADLINE_EXCEEDED"),
}


def grpc_code(status: int) -> tuple[int, str]:
    return GRPC_CODES.get(status, GRPC_CODES[400 if status < 500 else 500])


class Refusal(Exception):
    """An error reply, which each vendor words in its own way."""

    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.message, self.code = status, message, code


def require(condition: object, message: str, status: int = 400, code: str | None = None) -> None:
    if not condition:
        raise Refusal(status, message, code)


class FormField(NamedTuple):
    filename: str
    content: bytes


class Call:
    def __init__(self, method: str, target: str, headers: Mapping[str, str], body: bytes) -> None:
        url = urlsplit(target)
        self.method, self.body = method, body
        self.vendor, _, path = url.path[1:].partition("/")
        self.path = "/" + path
        self.queries = parse_qs(url.query, keep_blank_values=True)
        self.query = {name: values[-1] for name, values in self.queries.items()}
        self.headers = {name.lower(): value for name, value in headers.items()}

    @property
    def base_url(self) -> str:
        return f"http://{self.headers['host']}/{self.vendor}"

    def json(self) -> Json:
        parsed = from_json(self.body, cache_strings="keys")
        require(isinstance(parsed, dict), "The body must be a JSON object.")
        return dict(parsed)

    def form(self) -> dict[str, FormField]:
        # The email package would take many seconds, and several copies, over a 200 MB upload.
        boundary = self.headers.get("content-type", "").partition("boundary=")[2].strip('"')
        require(boundary, "The body must be multipart/form-data.")
        fields = {}
        for part in self.body.split(b"--" + boundary.encode())[1:-1]:
            head_end = part.index(b"\r\n\r\n")
            names = dict(re.findall(r'\b(name|filename)="([^"]*)"', part[:head_end].decode()))
            fields[names["name"]] = FormField(names.get("filename", ""), part[head_end + 4 : -2])
        return fields


@dataclass
class Reply:
    body: bytes | Iterable[bytes] = b""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    content_type: str = "application/json"
    # The connection closes after this many bytes of the body.
    cut_at: int | None = None

    def read(self) -> bytes:
        return self.body if isinstance(self.body, bytes) else b"".join(self.body)


class Hangup(Exception):
    """The connection closes with no reply."""


def json_reply(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Reply:
    return Reply(to_json(value), status, headers or {})


def stream(lines: Iterable[bytes]) -> Iterator[bytes]:
    remaining = iter(lines)
    while block := list(islice(remaining, 100)):
        yield b"\n".join(block) + b"\n"


def route(method: str, pattern: str, operation: str, *, public: bool = False) -> Callable[[Handler], Handler]:
    """Serve a path with a vendor's method. `{}` stands for a segment that is passed as an argument."""

    def mark(handler: Handler) -> Handler:
        vars(handler).setdefault("routes", []).append((method, pattern, operation, public))
        return handler

    return mark


def iso(seconds: float | None, suffix: str = "Z") -> str | None:
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f") + suffix


def parse_time(text: str) -> float:
    return float(text) if re.fullmatch(r"[\d.]+", text) else datetime.fromisoformat(text).timestamp()


def present(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
