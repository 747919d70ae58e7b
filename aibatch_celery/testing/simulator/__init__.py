"""A stand-in for the vendors' batch APIs: a real HTTP server on loopback that needs no key."""

from .answers import Answer, Prompt, ToolCall, Usage
from .command import main, serve_forever
from .simulator import Simulator, provider_settings

__all__ = [
    "Answer",
    "Prompt",
    "Simulator",
    "ToolCall",
    "Usage",
    "main",
    "provider_settings",
    "serve_forever",
]
