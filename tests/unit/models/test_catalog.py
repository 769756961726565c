"""Model names, providers' settings and the environment."""

import pytest

from tests.support.scripted import ScriptedModel
from turnkeep import v1
from turnkeep_server.base.errors import Refusal, SetupError
from turnkeep_server.config.providers import ProviderConfig
from turnkeep_server.config.schema import Config, ServerConfig
from turnkeep_server.models.catalog import Models
from turnkeep_server.models.local import DEFAULT_MODEL
from turnkeep_server.models.provider import load_provider


def refusal(name, environ):
    with pytest.raises(Refusal) as raised:
        Models(Config(), environ).check(name)
    return raised.value


def test_the_embedded_model_is_the_default():
    assert Models(Config(), {}).default == f"local:{DEFAULT_MODEL}"


@pytest.mark.parametrize("name", ["", "gpt-5", "nope:m", "openai:", "openai:a\nb", "local:other"])
def test_an_unknown_model_is_refused(name):
    error = refusal(name, {"OPENAI_API_KEY": "key"})
    assert (error.reason, error.field) == (v1.ERROR_REASON_UNKNOWN_MODEL, "config.model")


@pytest.mark.parametrize(
    ("name", "environ", "variable"),
    [
        ("openai:m", {}, "OPENAI_API_KEY"),
        ("openai-responses:m", {"OPENAI_API_KEY": " "}, "OPENAI_API_KEY"),
        ("anthropic:m", {}, "ANTHROPIC_API_KEY"),
        ("gemini:m", {}, "GEMINI_API_KEY"),
        ("openai:m", {"OPENAI_BASE_URL": "localhost:8080"}, "OPENAI_BASE_URL"),
        ("anthropic:m", {"ANTHROPIC_API_KEY": "two\nlines"}, "ANTHROPIC_API_KEY"),
    ],
)
def test_a_provider_that_is_not_set_up_names_its_variable(name, environ, variable):
    error = refusal(name, environ)
    assert error.reason == v1.ERROR_REASON_PROVIDER_NOT_CONFIGURED
    assert variable in str(error)


async def test_a_default_model_with_no_key_stops_the_start():
    with pytest.raises(SetupError, match="set ANTHROPIC_API_KEY"):
        await Models(Config(server=ServerConfig(model="anthropic:m")), {}).start()


@pytest.mark.parametrize(
    ("name", "settings", "complaint"),
    [
        ("main", {}, "providers.main.format"),
        ("local", {"format": "openai"}, "embedded"),
        ("a:b", {"format": "openai"}, "colon"),
        ("openai", {"api_key_env": "UNSET"}, "UNSET is not set"),
        ("openai", {"api_key_env": "sk-hush"}, "not the value itself"),
        ("openai", {"headers_env": {"api-key": "UNSET"}}, "headers_env.api-key"),
        ("openai", {"headers": {"a b": "c"}}, "not a header's name"),
        ("openai", {"headers": {"a": "hush\r\nb: c"}}, "line break"),
        ("openai", {"base_url": "example.com/v1"}, "http://"),
        ("openai", {"base_url": "https://me:hush@example.com"}, "login"),
    ],
)
def test_a_bad_provider_section_says_what_is_wrong(name, settings, complaint):
    with pytest.raises(SetupError, match=complaint) as raised:
        Models(Config(providers={name: ProviderConfig(**settings)}), {})
    assert "hush" not in str(raised.value)


@pytest.mark.parametrize(
    ("prefix", "path", "header", "value"),
    [
        ("openai", "/v1/chat/completions", "authorization", "Bearer dummy-openai-key"),
        ("openai-responses", "/v1/responses", "authorization", "Bearer dummy-openai-key"),
        ("anthropic", "/v1/messages", "x-api-key", "dummy-anthropic-key"),
        (
            "gemini",
            "/v1beta/models/..%2Fa%3Fb:streamGenerateContent?alt=sse",
            "x-goog-api-key",
            "dummy-gemini-key",
        ),
    ],
)
async def test_each_format_has_its_endpoint_and_key_header(rig, prefix, path, header, value):
    await rig.ask(f"{prefix}:../a?b")
    assert (rig.sent.path, rig.sent.headers[header]) == (path, value)


async def test_another_server_needs_no_key_and_is_not_sent_the_makers(rig, scripted):
    rig.configure(providers={"own": ProviderConfig(format="openai", base_url=scripted.url)})
    await rig.ask("own:llama:8b")
    assert rig.sent.model == "llama:8b"
    assert "authorization" not in rig.sent.headers


async def test_the_operator_shapes_the_url_headers_and_body(rig, scripted):
    azure = ProviderConfig(
        format="openai-responses",
        base_url=f"{scripted.url}/openai/?api-version=2025-04-01",
        api_key_env="OPENAI_API_KEY",
        headers={"Authorization": "Custom"},
        headers_env={"api-key": "AZURE_KEY"},
        extra_body={"top_p": 0.5, "reasoning": {"context": "all_turns"}},
        omit_body=("store", "reasoning.summary", "not.there"),
    )
    rig.configure({"AZURE_KEY": "azure-key"}, {"azure": azure})
    await rig.ask("azure:m", reasoning_effort="low")
    sent = rig.sent
    assert sent.path == "/openai/responses?api-version=2025-04-01"
    assert sent.headers.getall("authorization") == ["Custom"]
    assert (sent.headers["api-key"], sent.json["top_p"]) == ("azure-key", 0.5)
    assert sent.json["reasoning"] == {"effort": "low", "context": "all_turns"}
    assert "store" not in sent.json


async def test_calls_go_through_the_proxy(rig):
    async with ScriptedModel() as proxy:
        login = proxy.url.replace("//", "//me:secret@")
        rig.configure({"http_proxy": login}, base_url="http://models.invalid/v1")
        assert (await rig.ask("openai:m")).text == "echo: hi"
    assert proxy.requests[0].headers["host"] == "models.invalid"
    assert proxy.requests[0].headers["proxy-authorization"] == "Basic bWU6c2VjcmV0"


@pytest.mark.parametrize(
    ("base_url", "no_proxy", "proxied"),
    [
        ("https://api.example.com", "other.com", True),
        ("https://api.example.com", "other.com, .example.com", False),
        ("https://api.example.com", "*", False),
        ("https://localhost:8080", "", False),
        ("http://api.example.com", "", False),
    ],
)
def test_no_proxy_and_loopback_are_exempt(base_url, no_proxy, proxied):
    environ = {"HTTPS_PROXY": "proxy.invalid:3128", "NO_PROXY": no_proxy}
    provider = load_provider("openai", ProviderConfig(base_url=base_url), environ)
    assert (str(provider.proxy) == "http://proxy.invalid:3128") is proxied
