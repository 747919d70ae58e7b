"""Each request and reply format, once, whichever vendor serves it."""

from collections.abc import Callable
from typing import NamedTuple

from ..answers import Completion, Json, Prompt
from . import chat, media, messages, responses


class Format(NamedTuple):
    read: Callable[[Json], Prompt]
    render: Callable[[Completion], Json]


FORMATS = {
    "chat": Format(chat.read, chat.render),
    "responses": Format(responses.read, responses.render),
    "messages": Format(messages.read, messages.render),
    "embeddings": Format(media.read_embeddings, media.render_embeddings),
    "images": Format(media.read_images, media.render_images),
}

ENDPOINTS = {
    "/v1/chat/completions": "chat",
    "/v1/responses": "responses",
    "/v1/messages": "messages",
    "/v1/embeddings": "embeddings",
    "/v1/images/generations": "images",
    "/v1/images/edits": "images",
}
