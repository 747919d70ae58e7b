"""Each request and reply format, once, whichever vendor serves it."""

from collections.abc import Callable
from typing import NamedTuple

from ..answers import Completion, Json, Prompt
from . import bedrock, chat, gateway, gemini, media, messages, responses


class Format(NamedTuple):
    read: Callable[[Json], Prompt]
    render: Callable[[Completion], Json]


FORMATS = {
    "chat": Format(chat.read, chat.render),
    "responses": Format(responses.read, responses.render),
    "messages": Format(messages.read, messages.render),
    "embeddings": Format(media.read_embeddings, media.render_embeddings),
    "images": Format(media.read_images, media.render_images),
    "generate": Format(gemini.read, gemini.render),
    "embed-content": Format(gemini.read_embedding, gemini.render_embedding),
    "converse": Format(bedrock.read_converse, bedrock.render_converse),
    "llama": Format(bedrock.read_llama, bedrock.render_llama),
    "titan-text": Format(bedrock.read_titan, bedrock.render_titan),
    "titan-embedding": Format(bedrock.read_titan_embedding, bedrock.render_titan_embedding),
    "gateway": Format(gateway.read, gateway.render),
}

ENDPOINTS = {
    "/v1/chat/completions": "chat",
    "/v1/responses": "responses",
    "/v1/messages": "messages",
    "/v1/embeddings": "embeddings",
    "/v1/images/generations": "images",
    "/v1/images/edits": "images",
}
