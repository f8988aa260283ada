"""The model providers. Settings, secrets, setup and the model clients all read this one table."""

from dataclasses import dataclass, replace
from typing import Literal

NO_KEY = "none"  # stands in for the key of a server that needs none


@dataclass(frozen=True)
class ProviderInfo:
    title: str
    key: str = ""  # the name of the secret, and of the environment variable, that holds its key
    url: str | None = None  # None if pydantic-ai knows it
    model: str | None = None  # what setup proposes
    small: str | None = None  # for background work
    keys_page: str | None = None
    other_keys: tuple[str, ...] = ()  # further names that people keep the key under
    needs_key: bool = True
    # "openai": pydantic-ai's provider of this name, over OpenAI's SDK. "own": it makes its own client.
    # "compatible": plain chat completions.
    sdk: Literal["anthropic", "openai", "own", "compatible"] = "openai"
    sign_in: str = ""  # the OAuth sign-in that it takes in place of a key
    extra: str | None = "openai"  # the optional extra that holds its SDK
    variables: tuple[str, ...] = ()  # what else it reads from the environment, such as an account or a region

    @property
    def key_names(self) -> tuple[str, ...]:
        return (self.key, *self.other_keys) if self.key else ()


AWS_VARIABLES = ("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE", "AWS_CA_BUNDLE")
AZURE = ProviderInfo(
    "Azure OpenAI", "AZURE_OPENAI_API_KEY", sdk="own", variables=("AZURE_OPENAI_ENDPOINT", "OPENAI_API_VERSION")
)
BEDROCK = ProviderInfo(
    "Amazon Bedrock", "AWS_BEARER_TOKEN_BEDROCK", needs_key=False, sdk="own", extra="bedrock", variables=AWS_VARIABLES
)
GATEWAY = ProviderInfo("Pydantic AI Gateway", "PYDANTIC_AI_GATEWAY_API_KEY", other_keys=("PAIG_API_KEY",), sdk="own")
PROVIDERS = {
    "anthropic": ProviderInfo(
        "Anthropic",
        "ANTHROPIC_API_KEY",
        "https://api.anthropic.com",
        model="claude-sonnet-5-6",
        small="claude-haiku-5-5",
        keys_page="https://console.anthropic.com/settings/keys",
        sdk="anthropic",
        extra=None,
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
        extra="google",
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
    "alibaba": ProviderInfo("Alibaba Cloud", "ALIBABA_API_KEY", other_keys=("DASHSCOPE_API_KEY",)),
    "azure": AZURE,
    "azure-responses": AZURE,
    "bedrock": BEDROCK,
    "bedrock-mantle": BEDROCK,
    "cerebras": ProviderInfo("Cerebras", "CEREBRAS_API_KEY"),
    "cloudflare": ProviderInfo(
        "Cloudflare Workers AI", "CLOUDFLARE_API_TOKEN", sdk="own", variables=("CLOUDFLARE_ACCOUNT_ID",)
    ),
    "cohere": ProviderInfo("Cohere", "CO_API_KEY", "https://api.cohere.ai/compatibility/v1", sdk="compatible"),
    "crusoe": ProviderInfo("Crusoe", "CRUSOE_API_KEY"),
    "fireworks": ProviderInfo("Fireworks", "FIREWORKS_API_KEY"),
    "gateway/anthropic": replace(GATEWAY, extra="anthropic"),
    "gateway/bedrock": replace(GATEWAY, extra="bedrock"),
    "gateway/doubleword": GATEWAY,
    "gateway/google-cloud": replace(GATEWAY, extra="google"),
    "gateway/groq": GATEWAY,
    "gateway/openai": GATEWAY,
    "gateway/openai-chat": GATEWAY,
    "github-copilot": ProviderInfo(
        "GitHub Copilot",
        "GITHUB_COPILOT_API_KEY",
        other_keys=("GITHUB_COPILOT_API_TOKEN", "COPILOT_GITHUB_TOKEN"),
        variables=("COPILOT_API_URL", "GITHUB_COPILOT_API_BASE", "GITHUB_COPILOT_INTEGRATION_ID"),
    ),
    "google-cloud": ProviderInfo(
        "Google Cloud (Vertex AI)",
        "GOOGLE_CLOUD_API_KEY",
        needs_key=False,
        sdk="own",
        extra="google",
        variables=("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"),
    ),
    "google-interactions": ProviderInfo(
        "Gemini's Interactions API", "GOOGLE_API_KEY", other_keys=("GEMINI_API_KEY",), sdk="own", extra="google"
    ),
    "groq": ProviderInfo("Groq", "GROQ_API_KEY", "https://api.groq.com/openai/v1", sdk="compatible"),
    "heroku": ProviderInfo("Heroku", "HEROKU_INFERENCE_KEY", variables=("HEROKU_INFERENCE_URL",)),
    "huggingface": ProviderInfo("Hugging Face", "HF_TOKEN", "https://router.huggingface.co/v1", sdk="compatible"),
    "litellm": ProviderInfo("LiteLLM", "LITELLM_API_KEY", "http://127.0.0.1:4000", needs_key=False),
    "meta": ProviderInfo("Meta", "META_API_KEY"),
    "mistral": ProviderInfo("Mistral", "MISTRAL_API_KEY", sdk="own", extra="mistral"),
    "moonshotai": ProviderInfo("Moonshot", "MOONSHOTAI_API_KEY"),
    "nebius": ProviderInfo("Nebius", "NEBIUS_API_KEY"),
    "openai-chat": ProviderInfo("OpenAI's chat completions", "OPENAI_API_KEY", "https://api.openai.com/v1"),
    "openai-chatgpt": ProviderInfo(
        "ChatGPT subscription",
        url="https://api.openai.com/v1",
        model="gpt-6.2-sol",
        needs_key=False,
        sign_in="chatgpt",
    ),
    "openai-responses": ProviderInfo("OpenAI's Responses API", "OPENAI_API_KEY", "https://api.openai.com/v1"),
    "otari": ProviderInfo("Otari", "OTARI_API_KEY"),
    "ovhcloud": ProviderInfo("OVHcloud", "OVHCLOUD_API_KEY"),
    "sambanova": ProviderInfo("SambaNova", "SAMBANOVA_API_KEY"),
    "snowflake": ProviderInfo("Snowflake", "SNOWFLAKE_TOKEN", variables=("SNOWFLAKE_ACCOUNT",)),
    "stav": ProviderInfo("Stav", "STAV_API_KEY"),
    "together": ProviderInfo("Together", "TOGETHER_API_KEY"),
    "vercel": ProviderInfo("Vercel AI Gateway", "VERCEL_AI_GATEWAY_API_KEY", other_keys=("VERCEL_OIDC_TOKEN",)),
    "vllm": ProviderInfo("vLLM", "VLLM_API_KEY", "http://127.0.0.1:8000/v1", needs_key=False),
    "xai": ProviderInfo("xAI", "XAI_API_KEY", "https://api.x.ai/v1", sdk="compatible"),
    "zai": ProviderInfo("Z.AI", "ZAI_API_KEY"),
}
# Other names that pydantic-ai has for the providers above.
ALIASES = {
    "gateway/chat": "gateway/openai-chat",
    "gateway/converse": "gateway/bedrock",
    "gateway/google": "gateway/google-cloud",
    "gateway/openai-responses": "gateway/openai",
    "gateway/responses": "gateway/openai",
    "openai-codex": "openai-chatgpt",  # the same subscription. Renewing the Codex CLI's tokens would sign it out.
}
# pydantic-ai's chat providers that agentd cannot use, and why.
REFUSED = {
    "claude-agent": "it hands the turn to Claude Code, outside agentd's sandbox and checkpoints. Use anthropic:NAME",
    "github": "GitHub Models has been shut down. GitHub Copilot is github-copilot:NAME",
}
VARIABLES = tuple(dict.fromkeys(name for provider in PROVIDERS.values() for name in provider.variables))
KEY_NAMES = tuple(dict.fromkeys(name for provider in PROVIDERS.values() for name in provider.key_names))


def provider_of(model: str) -> ProviderInfo:
    return PROVIDERS[model.partition(":")[0]]


def url_variable(provider: str) -> str:
    """The environment variable that points a provider at another server."""
    name = "pydantic-ai-gateway" if "/" in provider else provider.removesuffix("-chat").removesuffix("-responses")
    return f"{name.upper().replace('-', '_')}_BASE_URL"
