import os
import re

from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=50,
    suppress_health_check=list(HealthCheck),
)  # fmt: skip
settings.register_profile("long", settings.get_profile("quick"), derandomize=False, max_examples=2000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# No test may find a real key, a real vendor or a cloud metadata service.
VENDOR_VARIABLE = re.compile(
    r"(AIBATCH|OPENAI|ANTHROPIC|OPENROUTER|AZURE_OPENAI|GROQ|MISTRAL|GEMINI|GOOGLE|XAI|AWS"
    r"|AI_GATEWAY|VERCEL|DEEPSEEK|OLLAMA|CELERY)_"
)
for variable in [name for name in os.environ if VENDOR_VARIABLE.match(name)]:
    del os.environ[variable]
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)
