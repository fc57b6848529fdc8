"""Lists the well-known model providers, whose keys need no configuration on a person's own machine."""

from typing import NamedTuple

from evalledger_schemas.config import ProviderApi


class Provider(NamedTuple):
    """A model provider's API and address.

    `prices` is its name in the price table. Clients take their base URL from `url_variables`. `url` is empty where each
    customer has an address of their own.
    """

    prices: str
    api: ProviderApi
    url: str
    url_variables: tuple[str, ...]


_AZURE = Provider(
    "azure",
    "azure",
    "",
    (
        "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_BASE_URL", "AZURE_OPENAI_API_BASE_URL", "AZUREAI_OPENAI_BASE_URL",
        "AZURE_API_BASE_URL", "AZURE_API_BASE",
    ),
)  # fmt: skip
_GEMINI = Provider(
    "google",
    "gemini",
    "https://generativelanguage.googleapis.com",
    ("GOOGLE_GEMINI_BASE_URL", "GOOGLE_BASE_URL", "GOOGLE_API_BASE_URL"),
)

# The APIs that are compatible with OpenAI's, each with the path under its address at which it is.
OPENAI_COMPATIBLE_PATHS = {"openai": "", "azure": "/openai/v1", "gemini": "/v1beta/openai"}
KEY_HEADERS = {"anthropic": "x-api-key", "azure": "api-key", "gemini": "x-goog-api-key"}

PROVIDERS = {
    "OPENAI_API_KEY": Provider("openai", "openai", "https://api.openai.com/v1", ("OPENAI_BASE_URL", "OPENAI_API_BASE")),
    "ANTHROPIC_API_KEY": Provider("anthropic", "anthropic", "https://api.anthropic.com", ("ANTHROPIC_BASE_URL",)),
    "DEEPSEEK_API_KEY": Provider("deepseek", "openai", "https://api.deepseek.com", ("DEEPSEEK_BASE_URL",)),
    "OPENROUTER_API_KEY": Provider("openrouter", "openai", "https://openrouter.ai/api/v1", ("OPENROUTER_BASE_URL",)),
    "TOGETHER_API_KEY": Provider("together", "openai", "https://api.together.xyz/v1", ("TOGETHER_BASE_URL",)),
    "XAI_API_KEY": Provider("x-ai", "openai", "https://api.x.ai/v1", ("XAI_API_BASE_URL", "XAI_BASE_URL")),
    "AZURE_OPENAI_API_KEY": _AZURE,
    "AZUREAI_OPENAI_API_KEY": _AZURE,
    "AZURE_API_KEY": _AZURE,
    "GEMINI_API_KEY": _GEMINI,
    "GOOGLE_API_KEY": _GEMINI,
}
