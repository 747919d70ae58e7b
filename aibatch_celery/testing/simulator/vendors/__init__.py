"""Each vendor's wire layer over the one account."""

from .anthropic import Anthropic
from .base import Vendor
from .openai import OpenAI, OpenAICompatible
from .openrouter import OpenRouter

VENDORS: dict[str, type[Vendor]] = {
    vendor.name: vendor for vendor in (OpenAI, Anthropic, OpenRouter, OpenAICompatible)
}
