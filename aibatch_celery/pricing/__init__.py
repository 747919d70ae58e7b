"""Where a model's price comes from: the settings, OpenRouter's catalog, or the genai-prices table."""

from .prices import Prices

__all__ = ["Prices"]
