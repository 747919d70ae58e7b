"""Turns what users attach into `Attachment`s with a known media type."""

import os
from base64 import b64decode
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .content import Attachment
from .errors import InvalidRequest

MAX_ATTACHMENT_BYTES = 100_000_000
PDF = "application/pdf"

_BY_SIGNATURE = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif", b"%PDF": PDF}
_BY_ENDING = {
    "png": "image/png",
    "jpg": "image/jpeg",
    "jpeg": "image/jpeg",
    "gif": "image/gif",
    "webp": "image/webp",
    "pdf": PDF,
}


def load_attachments(items: Iterable[Any]) -> list[Attachment]:
    """Reads paths and works out media types. URLs are never fetched."""
    if isinstance(items, str | bytes | os.PathLike | Attachment):
        items = [items]
    if not isinstance(items, Iterable):
        raise InvalidRequest(f"`attachments` takes a list, not {type(items).__name__}.")
    return [_complete(_as_attachment(item)) for item in items]


def sniff_media_type(data: bytes) -> str | None:
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "image/webp"
    return next((kind for signature, kind in _BY_SIGNATURE.items() if data.startswith(signature)), None)


def _as_attachment(item: Any) -> Attachment:
    if isinstance(item, Attachment):
        return item
    if isinstance(item, bytes | bytearray | memoryview):
        return Attachment(bytes(item))
    if isinstance(item, str) and ("://" in item or item.startswith("data:")):
        return Attachment(url=item)
    if isinstance(item, str | os.PathLike):
        return _read(Path(item))
    raise InvalidRequest(
        f"An attachment is an Attachment, bytes, a path or a URL, not {type(item).__name__}."
    )


def _read(path: Path) -> Attachment:
    try:
        if not path.is_file():
            raise InvalidRequest(f"The attachment {str(path)!r:.200} is not a file.")
        _check_size(path.stat().st_size)
        return Attachment(path.read_bytes(), name=path.name)
    except OSError as error:
        raise InvalidRequest(f"The attachment {str(path)!r:.200} cannot be read: {error.strerror}.") from None


def _check_size(size: int) -> None:
    if not 0 < size <= MAX_ATTACHMENT_BYTES:
        raise InvalidRequest(f"An attachment holds 1 to {MAX_ATTACHMENT_BYTES:,} bytes, not {size:,}.")


def _complete(attachment: Attachment) -> Attachment:
    data, url = attachment.data, attachment.url
    if isinstance(data, bytes) and url is None:
        _check_size(len(data))
        found = sniff_media_type(data)
    elif isinstance(url, str) and data is None:
        if url.startswith("data:"):
            return _complete(replace(attachment, url=None, data=_inline_bytes(url)))
        found = _media_type_of_url(url)
    else:
        raise InvalidRequest("An Attachment takes either bytes or `url=`. Pass a path without wrapping it.")
    media_type = attachment.media_type or found
    if media_type is None:
        raise InvalidRequest(
            "An attachment does not show itself to be a PNG, JPEG, GIF, WebP or PDF. "
            "If it is one, pass `Attachment(..., media_type=...)`."
        )
    if media_type != PDF and not media_type.startswith("image/"):
        raise InvalidRequest(f"Attachments are images and PDFs, not {media_type!r:.60}.")
    return attachment if attachment.media_type else replace(attachment, media_type=media_type)


def _inline_bytes(url: str) -> bytes:
    try:
        return b64decode(url.partition(";base64,")[2], validate=True)
    except ValueError:
        raise InvalidRequest("An attachment's data URL is not valid base64.") from None


def _media_type_of_url(url: str) -> str | None:
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise InvalidRequest(f"An attachment's URL is malformed: {error}.") from None
    if parts.scheme not in ("http", "https", "s3", "gs"):
        raise InvalidRequest(
            f"No vendor fetches {parts.scheme!r:.20} URLs. Pass the attachment's path or bytes."
        )
    return _BY_ENDING.get(parts.path.rpartition(".")[2].lower())
