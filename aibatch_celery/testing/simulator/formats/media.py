"""Embeddings and generated images, in OpenAI's form."""

import base64
import hashlib
import struct
import zlib
from collections.abc import Sequence

from ..answers import Completion, Json, Prompt
from ..wire import require

DIMENSIONS = 8


def vector(text: str, dimensions: int | None = None) -> list[float]:
    """The embedding of a text: always the same, and exact as 32-bit floats."""
    return [(byte - 128) / 128 for byte in hashlib.shake_128(text.encode()).digest(dimensions or DIMENSIONS)]


def embedding(done: Completion, text: str, dimensions: int | None) -> Sequence[float]:
    return done.answer.embedding or vector(text, dimensions)


def picture(text: str) -> bytes:
    """A PNG of one pixel, whose colour follows from the text."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", 1, 1, 8, 2, 0, 0, 0)
    pixels = zlib.compress(b"\0" + hashlib.shake_128(text.encode()).digest(3))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def picture_base64(text: str) -> str:
    return base64.b64encode(picture(text)).decode()


def read_embeddings(body: Json) -> Prompt:
    inputs = [body["input"]] if isinstance(body["input"], str) else body["input"]
    require(0 < len(inputs) <= 2048 and all(inputs), "'input' takes 1 to 2048 texts, none of them empty.")
    return Prompt("\n".join(inputs), kind="embedding", inputs=inputs)


def render_embeddings(done: Completion) -> Json:
    body, tokens = done.prompt.body, done.usage.input_tokens
    data = []
    for index, text in enumerate(done.prompt.inputs):
        values = embedding(done, text, body.get("dimensions") or body.get("output_dimension"))
        encoded: object = values
        if body.get("encoding_format") == "base64":
            encoded = base64.b64encode(struct.pack(f"<{len(values)}f", *values)).decode()
        data.append({"object": "embedding", "embedding": encoded, "index": index})
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "data": data, "model": done.prompt.model, "usage": usage}


def read_images(body: Json) -> Prompt:
    require(isinstance(body["prompt"], str), "'prompt' must be a string.")
    require(body.get("n", 1) in range(1, 11), "'n' must be from 1 to 10.")
    return Prompt(body["prompt"], kind="image")


def render_images(done: Completion) -> Json:
    usage = done.usage
    return {
        "created": done.created,
        "data": [{"b64_json": picture_base64(done.prompt.text)}] * done.prompt.body.get("n", 1),
        "output_format": "png",
        "usage": {
            "input_tokens": usage.input_tokens,
            "input_tokens_details": {"image_tokens": 0, "text_tokens": usage.input_tokens},
            "output_tokens": usage.output_tokens,
            "total_tokens": usage.total_tokens,
        },
    }
