"""The keys whose address is known, so that they need no configuration on a person's own machine."""

from typing import NamedTuple

from evalledger_schemas.config import Api


class Provider(NamedTuple):
    """`prices` is its name in the price table. Clients take their base URL from `url_variables`."""

    prices: str
    api: Api
    url: str
    url_variables: tuple[str, ...]


PROVIDERS = {
    "OPENAI_API_KEY": Provider("openai", "openai", "https://api.openai.com/v1", ("OPENAI_BASE_URL", "OPENAI_API_BASE")),
    "ANTHROPIC_API_KEY": Provider("anthropic", "anthropic", "https://api.anthropic.com", ("ANTHROPIC_BASE_URL",)),
    "DEEPSEEK_API_KEY": Provider("deepseek", "openai", "https://api.deepseek.com", ("DEEPSEEK_BASE_URL",)),
    "OPENROUTER_API_KEY": Provider("openrouter", "openai", "https://openrouter.ai/api/v1", ("OPENROUTER_BASE_URL",)),
    "TOGETHER_API_KEY": Provider("together", "openai", "https://api.together.xyz/v1", ("TOGETHER_BASE_URL",)),
}
