"""The built-in prefixes: where each one's API is, which variables set it up, and what it speaks."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from turnkeep_server.models.clouds import azure, bedrock, vertex
from turnkeep_server.models.clouds.identity import Source
from turnkeep_server.models.wire import anthropic, gemini, openai_chat, openai_responses
from turnkeep_server.models.wire.format import Format, Json


@dataclass(frozen=True, slots=True)
class Route:
    """How some of a host's models are called."""

    format: Format
    models: str = ""  # A pattern that is found in their names.
    host_name: str = ""  # A pattern that is found in the base URL's host.
    envelope: Callable[[Json], Json] | None = None  # Changes the format's body into the host's.

    def takes(self, model: str, host_name: str) -> bool:
        return bool(re.search(self.models, model.lower()) and re.search(self.host_name, host_name))


@dataclass(frozen=True, slots=True)
class Host:
    """Of several variables, the first that is set counts."""

    routes: tuple[Route, ...]  # The first that takes a model. The last takes all.
    origin: str | Callable[[str], str]  # Or made from the region. Empty if each user has their own.
    url_variables: tuple[str, ...]
    key_variables: tuple[str, ...]
    price_list: str  # Its id in genai-prices.
    path: str = ""  # The API's, for a base URL that stops short of it.
    needs_key: bool = True  # At `origin`. Elsewhere it may be a server that wants none.
    token_variable: str = ""  # Sent as a bearer token if there is no key.
    credentials: type[Source] | None = None  # Used if there is neither.
    header_variables: Mapping[str, str] = field(default_factory=dict)
    header_lines_variable: str = ""  # Holds a `Name: value` on each line.
    region_variables: tuple[str, ...] = ()
    default_region: str = ""
    project_variables: tuple[str, ...] = ()
    default_port: int = 0  # Set if a variable may hold a bare `HOST` or `HOST:PORT`.
    check_path: str = ""  # Where a key can be tried, if the list of models needs none.

    def origin_in(self, region: str) -> str:
        return self.origin if isinstance(self.origin, str) else self.origin(region)


def _maker(wire_format: Format, price_list: str) -> Host:
    return Host(
        (Route(wire_format),),
        wire_format.base_url,
        (wire_format.base_url_variable,),
        wire_format.key_variables,
        price_list,
    )


_CHAT = (Route(openai_chat.FORMAT),)
_OPENAI_HEADERS = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}

# What a section's `format` stands for.
FORMAT_HOSTS = {
    "openai": dataclasses.replace(
        _maker(openai_chat.FORMAT, "openai"), header_variables=_OPENAI_HEADERS
    ),
    "openai-responses": dataclasses.replace(
        _maker(openai_responses.FORMAT, "openai"), header_variables=_OPENAI_HEADERS
    ),
    "anthropic": dataclasses.replace(
        _maker(anthropic.FORMAT, "anthropic"),
        token_variable="ANTHROPIC_AUTH_TOKEN",
        header_lines_variable="ANTHROPIC_CUSTOM_HEADERS",
    ),
    "gemini": _maker(gemini.FORMAT, "google"),
}

HOSTS = FORMAT_HOSTS | {
    # OpenAI's current models take tools only through Responses, which few other servers have.
    "openai": dataclasses.replace(
        FORMAT_HOSTS["openai"],
        routes=(
            Route(openai_chat.FORMAT, models=r"-search-(preview|api)|audio"),
            Route(openai_responses.FORMAT, host_name=r"(^|\.)api\.openai\.com$"),
            *_CHAT,
        ),
    ),
    "groq": Host(
        _CHAT, "https://api.groq.com", ("GROQ_BASE_URL",), ("GROQ_API_KEY",), "groq", "/openai/v1"
    ),
    "openrouter": Host(
        _CHAT,
        "https://openrouter.ai",
        ("OPENROUTER_BASE_URL",),
        ("OPENROUTER_API_KEY",),
        "openrouter",
        "/api/v1",
        check_path="key",
    ),
    "deepseek": Host(
        _CHAT,
        "https://api.deepseek.com",
        ("DEEPSEEK_BASE_URL",),
        ("DEEPSEEK_API_KEY",),
        "deepseek",
    ),
    "mistral": Host(
        _CHAT,
        "https://api.mistral.ai",
        ("MISTRAL_BASE_URL",),
        ("MISTRAL_API_KEY",),
        "mistral",
        "/v1",
    ),
    "xai": Host(_CHAT, "https://api.x.ai", ("XAI_BASE_URL",), ("XAI_API_KEY",), "x-ai", "/v1"),
    "ollama": Host(
        _CHAT,
        "http://127.0.0.1:11434",
        ("OLLAMA_BASE_URL", "OLLAMA_HOST"),
        ("OLLAMA_API_KEY",),
        price_list="",
        path="/v1",
        needs_key=False,
        default_port=11434,
    ),
    "azure": Host(
        (
            Route(azure.CLAUDE, models="claude"),
            Route(azure.CHAT, models="[a-z]stral|llama|deepseek|grok|cohere|kimi|^phi-|gpt-oss"),
            Route(azure.RESPONSES),  # A deployment may have any name.
        ),
        "",
        ("AZURE_OPENAI_ENDPOINT",),
        ("AZURE_OPENAI_API_KEY",),
        "azure",
        azure.PATH,
        token_variable="AZURE_OPENAI_AD_TOKEN",
        credentials=azure.EntraCredentials,
    ),
    "bedrock": Host(
        (
            # An inference profile's ARN does not name its model.
            Route(bedrock.CLAUDE, models="claude|^arn:", envelope=bedrock.claude_envelope),
            Route(bedrock.RESPONSES, models=r"openai\.gpt-\d"),
            Route(bedrock.CHAT),
        ),
        "https://bedrock-runtime.{}.amazonaws.com".format,
        ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "ANTHROPIC_BEDROCK_BASE_URL"),
        ("AWS_BEARER_TOKEN_BEDROCK",),
        "aws",
        credentials=bedrock.AwsCredentials,
        region_variables=("AWS_REGION", "AWS_DEFAULT_REGION"),
    ),
    "vertex": Host(
        (
            Route(vertex.CLAUDE, models="claude", envelope=vertex.claude_envelope),
            Route(vertex.GEMINI),
        ),
        vertex.origin,
        ("GOOGLE_VERTEX_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL"),
        (),
        "google",
        "/v1",
        credentials=vertex.GoogleCredentials,
        region_variables=("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"),
        default_region="global",
        project_variables=("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"),
    ),
}
