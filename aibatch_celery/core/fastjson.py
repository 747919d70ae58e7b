"""JSON for what is done once for every request. msgspec is twice as quick there as `pydantic_core`."""

from msgspec.json import Decoder, Encoder, encode

dump_json = Encoder().encode
load_json = Decoder().decode


def in_one_spelling(document: bytes) -> bytes:
    """The same bytes for equal JSON, whatever the order of its keys."""
    return encode(load_json(document), order="sorted")
