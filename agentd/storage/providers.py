"""The model providers. Settings, secrets, setup and the model clients all read this one table."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ProviderInfo:
    title: str
    key: str = ""  # the name of the secret, and of the environment variable, that holds its key
    url: str | None = None  # None if each account has its own
    model: str | None = None  # what setup proposes
    small: str | None = None  # for background work
    keys_page: str | None = None
    other_keys: tuple[str, ...] = ()  # further names that people keep the key under
    needs_key: bool = True
    # "openai": pydantic-ai's provider of this name, over OpenAI's SDK. "own": the same, over the provider's own SDK.
    # "compatible": plain chat completions.
    sdk: Literal["anthropic", "openai", "own", "compatible"] = "openai"

    @property
    def key_names(self) -> tuple[str, ...]:
        return (self.key, *self.other_keys) if self.key else ()


PROVIDERS = {
    "anthropic": ProviderInfo(
        "Anthropic",
        "ANTHROPIC_API_KEY",
        "https://api.anthropic.com",
        model="claude-sonnet-5-6",
        small="claude-haiku-5-5",
        keys_page="https://console.anthropic.com/settings/keys",
        sdk="anthropic",
    ),
    "openai": ProviderInfo(
        "OpenAI",
        "OPENAI_API_KEY",
        "https://api.openai.com/v1",
        model="gpt-6.2-sol",
        small="gpt-6-luna",
        keys_page="https://platform.openai.com/api-keys",
    ),
    "openrouter": ProviderInfo(
        "OpenRouter",
        "OPENROUTER_API_KEY",
        "https://openrouter.ai/api/v1",
        model="anthropic/claude-sonnet-5.6",
        small="anthropic/claude-haiku-5.5",
        keys_page="https://openrouter.ai/keys",
    ),
    "google": ProviderInfo(
        "Google Gemini",
        "GOOGLE_API_KEY",
        "https://generativelanguage.googleapis.com",
        model="gemini-3.8-flash",
        small="gemini-3.5-flash-lite",
        keys_page="https://aistudio.google.com/apikey",
        other_keys=("GEMINI_API_KEY",),
        sdk="own",
    ),
    "deepseek": ProviderInfo(
        "DeepSeek",
        "DEEPSEEK_API_KEY",
        "https://api.deepseek.com",
        model="deepseek-v4-pro",
        small="deepseek-flash",
        keys_page="https://platform.deepseek.com/api_keys",
    ),
    "ollama": ProviderInfo("Ollama", "OLLAMA_API_KEY", "http://127.0.0.1:11434/v1", needs_key=False),
    "local": ProviderInfo("llama.cpp", needs_key=False, sdk="compatible"),
    "alibaba": ProviderInfo(
        "Alibaba Cloud",
        "ALIBABA_API_KEY",
        "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        other_keys=("DASHSCOPE_API_KEY",),
    ),
    "azure": ProviderInfo("Azure OpenAI", "AZURE_OPENAI_API_KEY"),
    "cerebras": ProviderInfo("Cerebras", "CEREBRAS_API_KEY", "https://api.cerebras.ai/v1"),
    "cloudflare": ProviderInfo("Cloudflare Workers AI", "CLOUDFLARE_API_TOKEN", sdk="compatible"),
    "cohere": ProviderInfo("Cohere", "CO_API_KEY", "https://api.cohere.ai/compatibility/v1", sdk="compatible"),
    "crusoe": ProviderInfo("Crusoe", "CRUSOE_API_KEY", "https://api.inference.crusoecloud.com/v1"),
    "fireworks": ProviderInfo("Fireworks", "FIREWORKS_API_KEY", "https://api.fireworks.ai/inference/v1"),
    "github-copilot": ProviderInfo("GitHub Copilot", "GITHUB_COPILOT_API_KEY", "https://api.githubcopilot.com"),
    "groq": ProviderInfo("Groq", "GROQ_API_KEY", "https://api.groq.com/openai/v1", sdk="compatible"),
    "heroku": ProviderInfo("Heroku", "HEROKU_INFERENCE_KEY", "https://us.inference.heroku.com/v1"),
    "huggingface": ProviderInfo("Hugging Face", "HF_TOKEN", "https://router.huggingface.co/v1", sdk="compatible"),
    "litellm": ProviderInfo("LiteLLM", "LITELLM_API_KEY", "http://127.0.0.1:4000", needs_key=False),
    "meta": ProviderInfo("Meta", "META_API_KEY", "https://api.meta.ai/v1"),
    "mistral": ProviderInfo("Mistral", "MISTRAL_API_KEY", "https://api.mistral.ai", sdk="own"),
    "moonshotai": ProviderInfo("Moonshot", "MOONSHOTAI_API_KEY", "https://api.moonshot.ai/v1"),
    "nebius": ProviderInfo("Nebius", "NEBIUS_API_KEY", "https://api.studio.nebius.com/v1"),
    "openai-chat": ProviderInfo("OpenAI's chat completions", "OPENAI_API_KEY", "https://api.openai.com/v1"),
    "otari": ProviderInfo("Otari", "OTARI_API_KEY", "https://api.otari.ai/api/v1"),
    "ovhcloud": ProviderInfo("OVHcloud", "OVHCLOUD_API_KEY", "https://oai.endpoints.kepler.ai.cloud.ovh.net/v1"),
    "sambanova": ProviderInfo("SambaNova", "SAMBANOVA_API_KEY", "https://api.sambanova.ai/v1"),
    "snowflake": ProviderInfo("Snowflake", "SNOWFLAKE_TOKEN"),
    "stav": ProviderInfo("Stav", "STAV_API_KEY", "https://api.stav.ai/v1"),
    "together": ProviderInfo("Together", "TOGETHER_API_KEY", "https://api.together.xyz/v1"),
    "vercel": ProviderInfo("Vercel AI Gateway", "VERCEL_AI_GATEWAY_API_KEY", "https://ai-gateway.vercel.sh/v1"),
    "vllm": ProviderInfo("vLLM", "VLLM_API_KEY", "http://127.0.0.1:8000/v1", needs_key=False),
    "xai": ProviderInfo("xAI", "XAI_API_KEY", "https://api.x.ai/v1", sdk="compatible"),
    "zai": ProviderInfo("Z.AI", "ZAI_API_KEY", "https://api.z.ai/api/paas/v4"),
}
KEY_NAMES = tuple(dict.fromkeys(name for provider in PROVIDERS.values() for name in provider.key_names))


def provider_of(model: str) -> ProviderInfo:
    return PROVIDERS[model.partition(":")[0]]


def url_variable(provider: str) -> str:
    """The environment variable that points a provider at another server."""
    return f"{provider.upper().replace('-', '_')}_BASE_URL"
