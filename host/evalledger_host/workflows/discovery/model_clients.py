"""Says which key, package and address each model client and each provider's name stands for."""

import re
from collections.abc import Collection

from evalledger_host.providers import PROVIDERS

OPENAI_KEY, AZURE_KEY = "OPENAI_API_KEY", "AZURE_OPENAI_API_KEY"
OLLAMA_ADDRESS = "http://localhost:11434"

# By the start of a model's name in Promptfoo, Inspect, LiteLLM, LangChain and Pydantic AI.
PROVIDER_KEYS = {
    "openai": OPENAI_KEY,
    "anthropic": "ANTHROPIC_API_KEY",
    "azure": AZURE_KEY,
    "azureopenai": AZURE_KEY,
    "azure_openai": AZURE_KEY,
    "google": "GEMINI_API_KEY",
    "gemini": "GEMINI_API_KEY",
    "google_genai": "GOOGLE_API_KEY",
    "google-gla": "GEMINI_API_KEY",
    "openrouter": "OPENROUTER_API_KEY",
    "deepseek": "DEEPSEEK_API_KEY",
    "together": "TOGETHER_API_KEY",
    "togetherai": "TOGETHER_API_KEY",
    "together_ai": "TOGETHER_API_KEY",
    "xai": "XAI_API_KEY",
    "grok": "XAI_API_KEY",
    "groq": "GROQ_API_KEY",
    "mistral": "MISTRAL_API_KEY",
    "cohere": "COHERE_API_KEY",
    "perplexity": "PERPLEXITY_API_KEY",
    "fireworks": "FIREWORKS_API_KEY",
    "cerebras": "CEREBRAS_API_KEY",
}
MODEL_KEYS = {*PROVIDERS, *PROVIDER_KEYS.values()}
# Pairs of names for one key, of which clients take either.
SAME_KEY = {"GEMINI_API_KEY": "GOOGLE_API_KEY", "GOOGLE_API_KEY": "GEMINI_API_KEY"}

# The providers of models whose names stand alone.
_MODEL_FAMILIES = {"gpt-": "openai", "o1": "openai", "o3": "openai", "o4": "openai", "claude-": "anthropic"}

# The modules that are a client of each provider, in Python and in Node.
_CLIENTS = {
    "openai": "openai langchain_openai ragas llama_index.llms.openai llama_index.embeddings.openai agents "
    "langchain.chat_models.ChatOpenAI deepeval.models.GPTModel @langchain/openai @ai-sdk/openai @openai/agents",
    "anthropic": "anthropic langchain_anthropic llama_index.llms.anthropic deepeval.models.AnthropicModel "
    "@anthropic-ai/sdk @langchain/anthropic @ai-sdk/anthropic",
    "gemini": "google.genai google.generativeai deepeval.models.GeminiModel @google/genai @google/generative-ai",
    "google_genai": "langchain_google_genai google.adk llama_index.llms.google_genai @langchain/google-genai",
    "groq": "groq langchain_groq llama_index.llms.groq groq-sdk @langchain/groq @ai-sdk/groq",
    "mistral": "mistralai langchain_mistralai @mistralai/mistralai",
    "cohere": "cohere langchain_cohere cohere-ai",
    "together": "together langchain_together together-ai",
    "deepseek": "langchain_deepseek deepeval.models.DeepSeekModel",
    "xai": "langchain_xai xai_sdk",
    "azure": "deepeval.models.AzureOpenAIModel llama_index.llms.azure_openai",
    "ollama": "ollama langchain_ollama llama_index.llms.ollama deepeval.models.OllamaModel "
    "langchain_community.llms.Ollama langchain_community.chat_models.ChatOllama",
}
# Libraries that choose their provider by a model's name.
ROUTERS = ("litellm", "pydantic_ai", "dspy", "crewai", "langchain.chat_models.init_chat_model", "langchain.agents")

# The hosts that a library calls whatever model it is given, and works without: OpenAI's agents send their traces, and
# LiteLLM, which DSPy loads, fetches its list of prices.
_OPTIONAL_HOSTS = {
    "api.openai.com:443": ("agents", "@openai/agents"),
    "raw.githubusercontent.com:443": ("litellm", "dspy"),
}

# The package that Inspect needs for a provider. It reaches most others with OpenAI's.
_INSPECT_PACKAGES = {"anthropic": "anthropic", "google": "google-genai", "groq": "groq", "mistral": "mistralai"}


def imports_any(imported: Collection[str], modules: Collection[str]) -> bool:
    """Says whether one of the imported names is one of the modules, or is inside one."""
    return any(f"{name}.".startswith(f"{module}.") for name in imported for module in modules)


def providers_imported(imported: Collection[str]) -> set[str]:
    """Returns the providers whose clients are among the imported names."""
    return {provider for provider, modules in _CLIENTS.items() if imports_any(imported, modules.split())}


def optional_hosts(imported: Collection[str]) -> set[str]:
    """Returns the hosts that the imported libraries call, and work without."""
    return {host for host, modules in _OPTIONAL_HOSTS.items() if imports_any(imported, modules)}


def provider_of(model: str) -> str | None:
    """Returns the provider of a model such as `openai/gpt-4o`, `groq:llama3` or `claude-sonnet-4`, if it is known."""
    prefix, *rest = re.split(r"[/:]", model)
    if rest and (prefix in PROVIDER_KEYS or prefix in ("ollama", "ollama_chat")):
        return "azure" if model.startswith("openai/azure/") else prefix.removesuffix("_chat")
    return next((provider for start, provider in _MODEL_FAMILIES.items() if model.startswith(start)), None)


def inspect_package(provider: str) -> str:
    """Returns the package without which Inspect cannot call a provider."""
    return _INSPECT_PACKAGES.get(provider, "openai")
