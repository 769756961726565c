"""The built-in prefixes, each with only its usual variables."""

import pytest

from turnkeep_server.base.errors import Refusal, SetupError
from turnkeep_server.config.providers import ProviderConfig
from turnkeep_server.config.schema import Config
from turnkeep_server.models.catalog import Models
from turnkeep_server.models.provider import load_provider

AZURE = {"AZURE_OPENAI_ENDPOINT": "https://n.openai.azure.com/", "AZURE_OPENAI_API_KEY": "key"}
AWS = {"AWS_DEFAULT_REGION": "eu-west-1"}
GOOGLE = {"GOOGLE_CLOUD_PROJECT": "p"}
CHAT = "/chat/completions"


def provider_for(name, environ, **section):
    prefix, _, model = name.partition(":")
    provider = load_provider(prefix, ProviderConfig(**section), environ).for_model(model)
    return provider, provider.url(model)


async def headers_for(name, environ, **section):
    provider, url = provider_for(name, environ, **section)
    return (await provider.request("POST", url)).headers


@pytest.mark.parametrize(
    ("name", "environ", "url"),
    [
        ("openai:gpt-6-sol", {}, "https://api.openai.com/v1/responses"),
        ("openai:gpt-5-search-api", {}, f"https://api.openai.com/v1{CHAT}"),
        (
            "openai:m",
            {"OPENAI_BASE_URL": "https://eu.api.openai.com/v1"},
            "https://eu.api.openai.com/v1/responses",
        ),
        ("openai:gpt-6-sol", {"OPENAI_BASE_URL": "http://h/v1/"}, f"http://h/v1{CHAT}"),
        ("openai:m", {"OPENAI_BASE_URL": "http://h"}, f"http://h{CHAT}"),
        ("groq:m", {}, f"https://api.groq.com/openai/v1{CHAT}"),
        ("groq:m", {"GROQ_BASE_URL": "http://h"}, f"http://h/openai/v1{CHAT}"),
        ("groq:m", {"GROQ_BASE_URL": "http://h/v1?a=b"}, f"http://h/v1{CHAT}?a=b"),
        ("openrouter:a/m", {}, f"https://openrouter.ai/api/v1{CHAT}"),
        ("deepseek:m", {}, f"https://api.deepseek.com{CHAT}"),
        ("mistral:m", {}, f"https://api.mistral.ai/v1{CHAT}"),
        ("xai:m", {}, f"https://api.x.ai/v1{CHAT}"),
        ("ollama:m:8b", {}, f"http://127.0.0.1:11434/v1{CHAT}"),
        ("ollama:m", {"OLLAMA_HOST": "box"}, f"http://box:11434/v1{CHAT}"),
        ("ollama:m", {"OLLAMA_HOST": ":99"}, f"http://127.0.0.1:99/v1{CHAT}"),
        ("ollama:m", {"OLLAMA_HOST": "https://ollama.com"}, f"https://ollama.com/v1{CHAT}"),
        ("ollama:m", {"OLLAMA_BASE_URL": "http://h:1/v1"}, f"http://h:1/v1{CHAT}"),
        ("azure:prod", AZURE, "https://n.openai.azure.com/openai/v1/responses"),
        ("azure:Mistral-Large-3", AZURE, f"https://n.openai.azure.com/openai/v1{CHAT}"),
        ("azure:claude-opus-5", AZURE, "https://n.openai.azure.com/anthropic/v1/messages"),
        (
            "bedrock:arn:aws:bedrock:r:1:profile/x",
            AWS,
            "https://bedrock-runtime.eu-west-1.amazonaws.com"
            "/model/arn:aws:bedrock:r:1:profile%2Fx/invoke-with-response-stream",
        ),
        ("bedrock:qwen.q", AWS, f"https://bedrock-runtime.eu-west-1.amazonaws.com/openai/v1{CHAT}"),
        (
            "vertex:../m",
            GOOGLE,
            "https://aiplatform.googleapis.com/v1beta1/projects/p/locations/global"
            "/publishers/google/models/..%2Fm:streamGenerateContent?alt=sse",
        ),
        (
            "vertex:claude-x@1",
            GOOGLE | {"CLOUD_ML_REGION": "us-east5"},
            "https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5"
            "/publishers/anthropic/models/claude-x@1:streamRawPredict",
        ),
    ],
)
def test_each_model_has_its_address(name, environ, url):
    assert str(provider_for(name, environ)[1]) == url


@pytest.mark.parametrize("prefix", ["groq", "openrouter", "deepseek", "mistral", "xai"])
async def test_a_host_needs_its_own_key_and_gets_no_other(rig, scripted, prefix):
    name = prefix.upper()
    with pytest.raises(Refusal, match=f"set {name}_API_KEY"):
        rig.models.check(f"{prefix}:m")
    own = {f"{name}_API_KEY": "own-key", f"{name}_BASE_URL": scripted.url}
    rig.configure(own | {"OPENAI_ORG_ID": "org"})
    assert (await rig.ask(f"{prefix}:m")).text == "echo: hi"
    assert rig.sent.headers["authorization"] == "Bearer own-key"
    assert "openai-organization" not in rig.sent.headers


async def test_ollama_and_azure_answer(rig, scripted):
    rig.configure(AZURE | {"AZURE_OPENAI_ENDPOINT": scripted.url, "OLLAMA_HOST": scripted.url[7:]})
    await rig.ask("ollama:qwen3:8b")
    assert (rig.sent.model, rig.sent.headers.get("authorization")) == ("qwen3:8b", None)
    await rig.ask("azure:prod")
    assert (rig.sent.path, rig.sent.headers["api-key"]) == ("/openai/v1/responses", "key")
    await rig.ask("azure:mistral-large", max_output_tokens=50)
    assert rig.sent.json["max_tokens"] == 50


@pytest.mark.parametrize("prefix", ["groq", "ollama", "azure", "bedrock", "vertex"])
async def test_a_section_with_a_format_takes_nothing_from_the_host_of_its_name(prefix):
    keys = ("GROQ_API_KEY", "OLLAMA_API_KEY", "AWS_BEARER_TOKEN_BEDROCK", "OPENAI_API_KEY")
    environ = AZURE | dict.fromkeys(keys, "key")
    provider, url = provider_for(f"{prefix}:claude", environ, format="openai", base_url="http://h")
    assert (str(url), provider.identity) == (f"http://h{CHAT}", None)
    assert (await provider.request("POST", url)).headers.keys() == {"content-type", "user-agent"}


def test_a_format_that_is_written_out_is_kept_on_openais_host():
    assert provider_for("openai:m", {}, format="openai")[1].path == f"/v1{CHAT}"


async def test_the_makers_other_variables_become_headers():
    environ = {
        "OPENAI_ORG_ID": "org-1",
        "OPENAI_PROJECT_ID": "proj-1",
        "ANTHROPIC_AUTH_TOKEN": "a-secret-token",
        "ANTHROPIC_CUSTOM_HEADERS": "X-Team: a:b\r\n\nX-Pass : a-secret-pass",
    }
    for name in ("openai:m", "openai-responses:m"):
        sent = await headers_for(name, environ)
        assert (sent["openai-organization"], sent["openai-project"]) == ("org-1", "proj-1")

    sent = await headers_for("anthropic:m", environ, headers={"x-pass": "own"})
    assert (sent["authorization"], sent["x-team"]) == ("Bearer a-secret-token", "a:b")
    assert (sent["x-pass"], sent.get("x-api-key")) == ("own", None)
    provider, _ = provider_for("anthropic:m", environ)
    assert not provider.lacks_key
    assert provider.redact("a-secret-token a-secret-pass") == "[hidden] [hidden]"

    sent = await headers_for("anthropic:m", environ | {"ANTHROPIC_API_KEY": "key"})
    assert (sent["x-api-key"], sent.get("authorization")) == ("key", None)
    for own in ({"format": "anthropic"}, {"format": "openai"}, {"kind": "anthropic"}):
        sent = await headers_for("own:m", environ, base_url="http://h", **own)
        assert sent.keys() <= {"content-type", "user-agent", "anthropic-version"}


@pytest.mark.parametrize(
    ("name", "section", "complaint"),
    [
        ("azure", {}, "set AZURE_OPENAI_ENDPOINT"),
        ("bedrock", {}, "set AWS_REGION"),
        ("bedrock", {"region": "evil.example/"}, "not the name of a region"),
        ("vertex", {"project": "../x"}, "not the id of a project"),
        ("groq", {"region": "us"}, "only bedrock and vertex"),
        ("bedrock", {"project": "p"}, "only vertex"),
        ("west", {"kind": "bedrok"}, "kind: set it to one of"),
        ("west", {"kind": "bedrock", "format": "openai"}, "not both"),
    ],
)
def test_a_host_that_is_not_set_up_says_what_it_lacks(name, section, complaint):
    with pytest.raises(SetupError, match=complaint):
        Models(Config(providers={name: ProviderConfig(**section)}), {})
