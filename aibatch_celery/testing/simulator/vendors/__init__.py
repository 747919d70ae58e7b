"""Each vendor's wire layer over the one account."""

from .anthropic import Anthropic
from .azure import Azure
from .base import Vendor
from .bedrock import Bedrock
from .direct import DeepSeek, Ollama
from .gateway import Gateway
from .gemini import Gemini
from .groq import Groq
from .mistral import Mistral
from .openai import OpenAI, OpenAICompatible
from .openrouter import OpenRouter
from .xai import XAI

VENDORS: dict[str, type[Vendor]] = {
    vendor.name: vendor
    for vendor in (
        *(OpenAI, Anthropic, OpenRouter, Azure, Groq, Mistral, OpenAICompatible),
        *(Gemini, XAI, Bedrock, Gateway, Ollama, DeepSeek),
    )
}
