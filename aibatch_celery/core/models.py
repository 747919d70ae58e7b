"""What a model's name says about it."""

import re
from functools import lru_cache

UNKNOWN_MODEL_MAX_TOKENS = 8192

_CLAUDE = re.compile(r"claude-(?:([a-z]+)-)?(\d)(?:[-.](\d)(?!\d))?(?:-(opus|sonnet|haiku))?")

# The first match wins.
_OUTPUT_LIMITS = (
    # Bedrock allows less than Anthropic does.
    (r"anthropic\.claude-sonnet-4-6", 64_000),
    (r"claude-mythos", 128_000),
    (r"gpt-oss", 131_072),
    (r"gpt-5.*-chat", 16_384),
    (r"gpt-5-pro", 272_000),
    (r"gpt-[56]", 128_000),
    (r"gpt-4\.1", 32_768),
    (r"gpt-4o", 16_384),
    (r"gpt-4-turbo|gpt-3\.?5", 4096),
    (r"gpt-4\b", 8192),
    (r"(^|/)o[134]\b", 100_000),
    (r"gemini-.*embedding", None),
    (r"gemini-.*image", 32_768),
    (r"gemini-(1\.5|2\.0)", 8192),
    (r"gemini-(2\.5|3|flash|pro)", 65_536),
    (r"grok-4\.(3|20)", 1_000_000),
    (r"grok-4\.[5-9]", 500_000),
    (r"grok-3", 131_072),
    (r"grok-(4|code)", 256_000),
    (r"llama-3\.3", 32_768),
    (r"llama-4", 8192),
    (r"nova-(micro|lite|pro)", 10_000),
    (r"nova-premier", 32_000),
)


@lru_cache(maxsize=256)
def claude_release(model: str) -> tuple[str, tuple[int, int]] | None:
    """The family and version in any vendor's spelling of a Claude model, such as `("opus", (4, 5))`."""
    match = _CLAUDE.search(model.lower())
    if match is None:
        return None
    return match[1] or match[4] or "", (int(match[2]), int(match[3] or 0))


@lru_cache(maxsize=256)
def max_output_tokens(model: str) -> int | None:
    """The most that one answer of this model can hold, or `None` for a family that is not known."""
    for pattern, limit in _OUTPUT_LIMITS:
        if re.search(pattern, model.lower()):
            return limit
    release = claude_release(model)
    return _claude_output_limit(*release) if release else None


def _claude_output_limit(family: str, version: tuple[int, int]) -> int:
    if version >= (4, 6):
        return 128_000
    if family == "opus" and (4, 0) <= version < (4, 5):
        return 32_000
    if version >= (3, 7):
        return 64_000
    return 8192 if version == (3, 5) else 4096
