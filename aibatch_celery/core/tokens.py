"""Token estimates without a tokenizer, for quotas and budgets."""

from typing import Any

from .models import max_output_tokens
from .record import Target
from .usage import Usage

BYTES_PER_TOKEN = 4
IMAGE_TOKENS = 1_600
LINKED_PDF_TOKENS = 50_000
_PDF_BYTES_PER_TOKEN = 10
_LIKELY_OUTPUT = 500
# Vendors add hidden instructions for tools and schemas.
_HIDDEN_INPUT = 600
_LARGEST_KNOWN_OUTPUT = 128_000
_LIKELY_IMAGE_OUTPUT, _HIGHEST_IMAGE_OUTPUT = 1_300, 6_500
_SMALLEST_BLOB = 4_096


def input_tokens(body: Any, size: int) -> int:
    """For a body of `size` bytes. Inline files are not text, so they are counted by their kind."""
    blobs = _blobs(body) if size > _SMALLEST_BLOB else []
    files = sum(len(blob) // _PDF_BYTES_PER_TOKEN if "JVBER" in blob[:80] else IMAGE_TOKENS for blob in blobs)
    return (size - sum(map(len, blobs))) // BYTES_PER_TOKEN + files + 1


def likely_usage(target: Target, tokens: int, cap: int | None) -> Usage:
    if target.kind == "image":
        return _image_usage(tokens, cap or 1, _LIKELY_IMAGE_OUTPUT)
    return Usage(tokens, 0 if target.kind == "embedding" else min(cap or _LIKELY_OUTPUT, _LIKELY_OUTPUT))


def highest_usage(target: Target, tokens: int, cap: int | None) -> Usage:
    """No tokenizer makes more than one token of a byte."""
    tokens *= BYTES_PER_TOKEN
    if target.kind == "image":
        return _image_usage(tokens, cap or 1, _HIGHEST_IMAGE_OUTPUT)
    if target.kind == "embedding":
        return Usage(tokens)
    return Usage(tokens + _HIDDEN_INPUT, cap or max_output_tokens(target.model) or _LARGEST_KNOWN_OUTPUT)


def _image_usage(tokens: int, images: int, each: int) -> Usage:
    return Usage(tokens, images * each, output_image_tokens=images * each, images=images)


def _blobs(value: Any) -> list[str]:
    blobs, unvisited = [], [value]
    while unvisited:
        item = unvisited.pop()
        if isinstance(item, str):
            if len(item) > _SMALLEST_BLOB and _starts_like_a_file(item):
                blobs.append(item)
        elif isinstance(item, dict):
            unvisited += item.values()
        elif isinstance(item, list):
            unvisited += item
    return blobs


def _starts_like_a_file(text: str) -> bool:
    # A data URL, or the base64 of the first bytes of a PDF, PNG, JPEG, GIF or WebP file.
    return text.startswith(("data:image/", "data:application/", "JVBER", "iVBOR", "/9j/", "R0lGO", "UklGR"))
