"""The provider contract for every built-in provider, on a real worker."""

from aibatch_celery.providers.registry import BUILT_IN
from aibatch_celery.testing.contract import DirectContract, ProviderContract


class TestOpenAI(ProviderContract):
    provider, model = "openai", "gpt-5-mini"


class TestAnthropic(ProviderContract):
    provider, model = "anthropic", "claude-haiku-4-5"


class TestOpenRouter(ProviderContract):
    provider, model = "openrouter", "openai/gpt-5-mini"


class TestAzure(ProviderContract):
    provider, model = "azure", "my-deployment"


class TestGroq(ProviderContract):
    provider, model = "groq", "openai/gpt-oss-20b"


class TestMistral(ProviderContract):
    provider, model = "mistral", "mistral-small-latest"


class TestCompatible(ProviderContract):
    provider, model = "openai-compatible", "some-model"


class TestGemini(ProviderContract):
    provider, model = "gemini", "gemini-2.5-flash"
    settings = {"max_inline_requests": 5}  # So that the jobs go both inline and as files.


class TestXAI(ProviderContract):
    provider, model = "xai", "grok-4.3"


class TestBedrock(ProviderContract):
    provider, model = "bedrock", "us.anthropic.claude-haiku-4-5-20251001-v1:0"
    settings = {"min_requests": 1}


class TestGateway(ProviderContract):
    provider, model = "gateway", "openai/gpt-5-mini"


class TestOllama(DirectContract):
    provider, model = "ollama", "llama3"


class TestDeepSeek(DirectContract):
    provider, model = "deepseek", "deepseek-chat"


def test_no_built_in_provider_is_left_out():
    contracts = [value for name, value in globals().items() if name.startswith("Test")]
    assert {contract.provider for contract in contracts} == set(BUILT_IN)
