"""From a request to the bytes of its body. What requests share is encoded once; each prompt is spliced in."""

from collections.abc import Mapping
from dataclasses import replace
from hashlib import sha256
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

from pydantic_core import PydanticSerializationError, from_json, to_json

from ..core.attachments import load_attachments
from ..core.checks import SHARED_FIELDS, check_fields, check_prompt, kind_of, merged, with_defaults
from ..core.conversation import load_messages
from ..core.errors import InvalidRequest
from ..core.fastjson import dump_json, in_one_spelling
from ..core.output import Output
from ..core.record import Record
from ..core.request import AnyRequest, EmbeddingRequest, ImageRequest, Json, Kind, Request, ResolvedRequest
from ..core.rows import Slip
from ..core.tokens import BYTES_PER_TOKEN, input_tokens
from ..core.tools import describe_tools
from .context import Providers
from .outputs import OutputsWriter
from .targets import Destination, Destinations

Encoded: TypeAlias = tuple[tuple[Any, ...], bytes, bytes]
"""A slip, a body, and what the user gave in a form that a key's fingerprint can take in."""

_KINDS: dict[type, Kind] = {Request: "text", EmbeddingRequest: "embedding", ImageRequest: "image"}
_SHARED = {kind: attrgetter(*names) for kind, names in SHARED_FIELDS.items()}
_PLACEHOLDER = "\x00prompt\x00"
_QUOTED_PLACEHOLDER = to_json(_PLACEHOLDER)
_MOST_TEMPLATES = 256
_BESIDE_A_BODY = {"id", "body", "model", "endpoint", "output", "metadata", "extra"}


class Built(NamedTuple):
    destination: Destination
    body: Json
    output: int | None
    given: Any
    """The request with its defaults, and with types and files replaced by what they hold."""


class _Template(NamedTuple):
    head: bytes
    tail: bytes
    slip: Slip
    """For an empty prompt."""
    given: bytes


class Encoder:
    def __init__(
        self,
        providers: Providers,
        record: Record,
        outputs: OutputsWriter,
        defaults: Mapping[str, Any],
        *,
        fingerprints: bool = False,
    ) -> None:
        self._destinations = Destinations(providers, record.targets)
        self._warn = record.warn
        self._outputs = outputs
        self._fingerprints = fingerprints
        self.defaults = {name: value for name, value in defaults.items() if value is not None}
        # Once, since a file is slow to read and an iterator can be read no more.
        for name, load in (("attachments", load_attachments), ("tools", describe_tools)):
            if name in self.defaults:
                self.defaults[name] = load(self.defaults[name])
        self._kinds_built: set[type] = set()
        self._templates: dict[Any, _Template | None] = {}
        self._pinned: dict[int, object] = {}

    def encode(self, request: Any) -> Encoded:
        try:
            kind = type(request)
            if kind is Request:
                prompt = request.prompt
                is_plain = request.messages is None and request.body is None and request.attachments is None
            else:
                prompt = request.text if kind is EmbeddingRequest else getattr(request, "prompt", None)
                is_plain = kind in _SHARED
            template = self._template(request, kind) if is_plain else None
            if template is None:
                return self._encode_whole(request)
            if type(prompt) is not str or not prompt or prompt.isspace():
                check_prompt(prompt)
                prompt = str.__str__(prompt)
            head, tail, (target, output, group, cap, tokens, _), given = template
            quoted = dump_json(prompt)
            body = b"".join((head, quoted, tail))
            slip = (target, output, group, cap, tokens + len(quoted) // BYTES_PER_TOKEN, len(body))
            return slip, body, given and given + quoted
        except (PydanticSerializationError, UnicodeError, RecursionError) as error:
            raise InvalidRequest(f"It cannot be written as JSON: {error}") from None

    def build(self, request: AnyRequest) -> Built:
        """The slow and general way, which templates are made by too."""
        if isinstance(request, ResolvedRequest):
            self._warn_of_defaults("resolved requests", applied={"output", "metadata", "model"})
            model = f"{request.provider}:{request.model}"
            number, output = self._output(request.output or self.defaults.get("output"))
            destination = self._destinations.find(model, "text", request.endpoint)
            return Built(destination, request.body, number, (model, request.endpoint, request.body, output))
        if isinstance(request, Request) and request.body is not None:
            return self._build_ready(request, request.body)
        filled = with_defaults(request, self.defaults)  # type: ignore[type-var]
        check_fields(filled)
        number, output = self._output(getattr(filled, "output", None))
        if isinstance(filled, Request):
            filled.output = output
            filled.temperature = None if filled.temperature is None else float(filled.temperature)
            filled.messages = load_messages(filled.messages) if filled.messages else None
            filled.tools = describe_tools(filled.tools) if filled.tools else None
            filled.attachments = load_attachments(filled.attachments) if filled.attachments else None
            if filled.prompt is not None or not (filled.messages or filled.attachments):
                check_prompt(filled.prompt)
        else:
            check_prompt(filled.text if isinstance(filled, EmbeddingRequest) else filled.prompt)
        self._kinds_built.add(kind_of(filled))
        kind = _KINDS[kind_of(filled)]
        destination = self._destinations.find(filled.model, kind, getattr(filled, "endpoint", None))
        if destination.dialect.kind != kind:
            raise InvalidRequest(f"{destination.target.endpoint} does not take {kind} requests.")
        body = destination.dialect.encode(filled, destination.target.model, output, self._warn)
        return Built(destination, _with_extra(body, filled.extra), number, filled)

    def check_defaults_were_used(self) -> None:
        """`dimensions` with no embedding request, say, means that the wrong kind would be bought."""
        used = {name for kind in self._kinds_built for name in SHARED_FIELDS[kind]}
        for name in self.defaults.keys() - used - {"metadata"} if used else ():
            owner = next(kind.__name__ for kind, names in SHARED_FIELDS.items() if name in names)
            raise InvalidRequest(f"`{name}` is a field of {owner}, and none of the requests is one.")

    def _warn_of_defaults(self, subject: str, applied: set[str]) -> None:
        for name in self.defaults.keys() - applied:
            self._warn(f"`{name}` was not applied to the {subject}.")

    def _template(self, request: Any, kind: type) -> _Template | None:
        key: tuple[type, Any] = (kind, _SHARED[kind](request))
        try:
            return self._templates[key]
        except KeyError:
            pass
        except TypeError:
            # By value: a generator may hand over the same dict each time, changed.
            key = (kind, to_json(key[1], fallback=self._identity, inf_nan_mode="strings"))
            if key in self._templates:
                return self._templates[key]
        template = self._templates[key] = self._make_template(request, kind)
        if len(self._templates) > _MOST_TEMPLATES:
            self._templates.clear()
            self._pinned.clear()
        return template

    def _identity(self, value: object) -> int:
        """Stands for a class or function in a template's key. Kept alive, so that its id is not reused."""
        self._pinned[id(value)] = value
        return id(value)

    def _make_template(self, request: Any, kind: type) -> _Template | None:
        if kind is Request and self.defaults.get("attachments"):
            return None
        built = self.build(
            replace(request, **{"text" if kind is EmbeddingRequest else "prompt": _PLACEHOLDER})
        )
        pieces = body_as_json(built.body).split(_QUOTED_PLACEHOLDER)
        if len(pieces) != 2:
            return None
        return _Template(pieces[0], pieces[1], _slip(built, b'""'.join(pieces)), self._given(built))

    def _encode_whole(self, request: AnyRequest) -> Encoded:
        built = self.build(request)
        body = body_as_json(built.body)
        return tuple(_slip(built, body)), body, self._given(built)

    def _build_ready(self, request: Request, body: Json) -> Built:
        check_fields(request)
        for name in request.__dataclass_fields__.keys() - _BESIDE_A_BODY:
            if getattr(request, name) is not None:
                raise InvalidRequest(f"It has a ready `body`, so `{name}` belongs inside that.")
        self._warn_of_defaults("requests that have a ready body", applied=_BESIDE_A_BODY)
        if not body:
            raise InvalidRequest("Its body is empty.")
        filled = with_defaults(request, self.defaults)
        destination = self._destination_of_body(filled, body, is_own_model=request.model is not None)
        if "model" not in body and destination.names_model_in_body:
            body = {"model": destination.target.model, **body}
        number, output = self._output(filled.output)
        given = (filled.model, filled.endpoint, request.body, filled.extra, output)
        return Built(destination, _with_extra(body, filled.extra), number, given)

    def _destination_of_body(self, request: Request, body: Json, *, is_own_model: bool) -> Destination:
        model = request.model
        if isinstance(model, str) and isinstance(body.get("model"), str):
            provider, _, name = model.partition(":")
            if name and name != body["model"]:
                if is_own_model:
                    raise InvalidRequest(f"Its model is {name!r}, but its body names {body['model']!r}.")
                self._warn(f"Ready bodies that name their own model keep it, in place of {name!r}.")
            model = f"{provider}:{body['model']}"
        destination = self._destinations.find(model, "text", request.endpoint)
        endpoint = destination.target.endpoint
        if request.endpoint is None and "messages" in body and endpoint.endswith("/responses"):
            return self._destinations.find(model, "text", endpoint.replace("/responses", "/chat/completions"))
        if request.endpoint is None and "input" in body and endpoint.endswith("/chat/completions"):
            raise InvalidRequest("Its body is not a chat completion. Give its `endpoint`.")
        return destination

    def _output(self, spec: Any) -> tuple[int | None, Output | None]:
        return (None, None) if spec is None else self._outputs.number(spec)

    def _given(self, built: Built) -> bytes:
        if not self._fingerprints:
            return b""
        given = built.given
        if kind := next((kind for kind in _KINDS if isinstance(given, kind)), None):
            # Only fields that are set, so that a release which adds a field changes no fingerprint.
            names = sorted(given.__dataclass_fields__.keys() - {"id", "metadata"})
            given = [
                _KINDS[kind],
                {name: getattr(given, name) for name in names if getattr(given, name) is not None},
            ]
        return sha256(
            in_one_spelling(to_json(given, bytes_mode="base64", inf_nan_mode="null", fallback=_as_given))
        ).digest()


def _as_given(value: Any) -> Any:
    return value.schema if isinstance(value, Output) else str(value)


def _with_extra(body: Json, extra: Json | None) -> Json:
    if extra and extra.get("model", body.get("model")) != body.get("model"):
        raise InvalidRequest("`extra` may not change the model. Use `model`.")
    body = merged(body, extra) if extra else body
    if body.get("stream"):
        raise InvalidRequest("A batch cannot stream. Remove `stream` from the body.")
    return body


def body_as_json(body: Json) -> bytes:
    try:
        encoded = to_json(body)
        if b"NaN" in encoded or b"Infinity" in encoded:
            from_json(encoded, allow_inf_nan=False)
    except ValueError as error:
        raise InvalidRequest(f"It cannot be written as JSON: {error}") from None
    return encoded


def _slip(built: Built, encoded: bytes) -> Slip:
    destination, body = built.destination, built.body
    group = destination.provider.group(destination.target.model, destination.target.endpoint, body)
    cap = destination.dialect.output_cap(body)
    return Slip(destination.number, built.output, group, cap, input_tokens(encoded), len(encoded))
