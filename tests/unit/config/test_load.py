import msgspec
import pytest

from turnkeep_server.base.errors import SetupError
from turnkeep_server.config.decode import BadValue, decode
from turnkeep_server.config.load import load_config
from turnkeep_server.config.schema import Config
from turnkeep_server.config.sections import Seconds, Section

SAMPLE = """\
[server]
listen = "127.0.0.1:1"  # café
drain = "90s"

[providers.main]
format = "anthropic"
headers = { x-team = "shop" }
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def load(tmp_path):
    def load(content, environ=None, **flags):
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / "turnkeep.toml").write_bytes(data)
        return load_config(environ or {}, **flags)

    return load


def test_no_file_gives_the_defaults():
    assert load_config({}) == Config()


def test_a_flag_beats_a_variable_which_beats_the_file(load):
    variable = {"TURNKEEP_LISTEN": "127.0.0.1:2"}
    assert load(SAMPLE, {"TURNKEEP_LISTEN": ""}).server.listen == "127.0.0.1:1"
    assert load(SAMPLE, variable, listen=None).server.listen == "127.0.0.1:2"
    config = load(SAMPLE, variable, listen="[::1]:3")
    assert (config.server.listen, config.server.drain) == ("[::1]:3", 90)


def test_variables_are_read_as_their_keys_type():
    environ = {"TURNKEEP_LEASE_SECONDS": "2.5\r", "TURNKEEP_ALLOW_UNAUTHENTICATED": "true"}
    server = load_config(environ).server
    assert (server.lease_seconds, server.allow_unauthenticated) == (2.5, True)


def test_a_bad_override_names_its_flag_or_variable():
    with pytest.raises(SetupError, match=r"^TURNKEEP_LEASE_SECONDS: expected a number"):
        load_config({"TURNKEEP_LEASE_SECONDS": "soon"})
    with pytest.raises(SetupError, match=r"^--lease-seconds: expected a number >= 1"):
        load_config({}, lease_seconds=0)
    for address in ("127.0.0.1:70000", "localhost", "50051", "http://localhost:1"):
        with pytest.raises(SetupError, match=r"^--listen: .* is not HOST:PORT"):
            load_config({}, listen=address)


def test_a_named_file_must_exist():
    with pytest.raises(SetupError, match=r"gone\.toml: cannot read .* No such file"):
        load_config({"TURNKEEP_CONFIG": "gone.toml"})


@pytest.mark.parametrize(
    ("written", "seconds"),
    [('"500ms"', 0.5), ('"1.5m"', 90), ('"2 h"', 7200), ('"30d"', 2_592_000), ("7", 7), ('"7"', 7)],
)
def test_lengths_of_time(load, written, seconds):
    assert load(f"server.drain = {written}").server.drain == seconds


def test_the_store_url_can_come_from_a_named_variable(load):
    content = 'store.url_env = "DATABASE"'
    assert load(content, {"DATABASE": "sqlite:///a.db"}).store.url == "sqlite:///a.db"
    assert load(content, store="sqlite:///b.db").store.url == "sqlite:///b.db"
    with pytest.raises(SetupError, match=r"store\.url_env: the variable DATABASE is not set"):
        load(content)


def test_a_long_variable_name_is_not_taken_for_a_secret(load):
    name = "SHOP_PRODUCTION_EU_WEST_1_POSTGRESQL16_CONNECTIONSTRINGFORWRITERS"
    assert load(f'store.url_env = "{name}"', {name: "sqlite:///a.db"}).store.url_env == name


def test_paths_in_the_file_are_relative_to_its_folder(tmp_path):
    folder = tmp_path / "etc"
    (folder / "weights").mkdir(parents=True)
    path = folder / "a.toml"
    path.write_text('store.url = "sqlite:///a.db"\nlocal.models = { a = "weights", b = "org/hub" }')
    config = load_config({}, path.relative_to(tmp_path))
    assert config.store.url == f"sqlite:///{folder}/a.db"
    assert config.local.models == {"a": f"{folder}/weights", "b": "org/hub"}
    path.write_text('store.url = "sqlite:////srv/a.db"')
    assert load_config({}, path).store.url == "sqlite:////srv/a.db"


def test_a_file_saved_on_windows_loads_the_same(load):
    assert load(SAMPLE.replace("\n", "\r\n").encode("utf-8-sig")) == load(SAMPLE)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SAMPLE.encode("utf-16"), "UTF-16"),
        (SAMPLE.encode("cp1252"), "line 2 is not UTF-8"),
        (r'store.url = "sqlite:///C:\Users\hunter2.db"', "forward slashes"),
        (r'store.url = "sqlite:///data\new.db"', "store.url: has a backslash"),
        (r"store.url = 'sqlite:///data\x.db'", "store.url: has a backslash"),
        (SAMPLE.replace("\n", "\r"), "save it with LF or CRLF"),
        (f"```toml\n{SAMPLE}```\n", "Markdown fence"),
        ("server.model = “hunter2”", "curly quotes"),
        ("server.model = hunter2\n", "line 1, column 16). Text needs quotes"),
        ("[sever]", "sever: unknown key; the nearest known one is server"),
        ('listen = "a:1"', "listen: unknown key; it belongs under [server]"),
        ("providers.a.max_atempts = 1", "providers.a.max_atempts: unknown key; the nearest known"),
        ('providers.a.api_key = "hunter2"', "set api_key_env"),
        ('providers.a.api_key_env = "sk-hunter2"', "providers.a.api_key_env: must be the name"),
        ('store.url_env = "postgresql://u:hunter2@db"', "store.url_env: must be the name"),
        (f'providers.a.api_key_env = "gsk_{"hunter2" * 4}"', "api_key_env: must be the name"),
        (f'providers.a.headers_env.x = "{"hunter2" * 9}"', "headers_env: must be the name"),
        ('providers.a.format = "hunter2"', "providers.a.format: must be one of openai, "),
        ("providers.a.headers.x = 1", "providers.a.headers.x: expected text in quotes"),
        ('server.drain = "hunter2"', "server.drain: expected a length of time"),
        ("server.drain = nan", "server.drain: expected a length of time"),
        ("server.drain = -1", "server.drain: expected a length of time"),
        ("server.drain = true", "server.drain: expected a length of time"),
        ("store.retention = 0", "store.retention: must be more than 0; to keep sessions"),
        ('providers.a.idle_timeout = "0s"', "providers.a.idle_timeout: must be more than 0"),
        ("[[server]]", "server: expected a table, got a list"),
        ('store = { url = "sqlite:///a", url_env = "B" }', "not both"),
        ('"a\\u001b[2J" = 1', '"a\\u001b[2J": unknown key'),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_file_names_the_cause_and_shows_no_value(load, content, message):
    with pytest.raises(SetupError, match=r"^turnkeep\.toml: ") as raised:
        load(content)
    assert message in str(raised.value)
    assert "hunter2" not in str(raised.value)


class Token(Section, frozen=True):
    name: str
    lifetime: Seconds | None = None


class Owner(msgspec.Struct):
    tokens: tuple[Token, ...] = ()


class Nested(msgspec.Struct):
    owners: dict[str, Owner] | None = None


@pytest.mark.parametrize(
    ("token", "message"),
    [
        ({"nmae": "b"}, "owners.acme.tokens[1].nmae: unknown key; the nearest known one is name"),
        ({"name": "b", "lifetime": "x"}, "owners.acme.tokens[1].lifetime: expected a length"),
        ({}, "owners.acme.tokens[1]: Object missing required field `name`"),
    ],
)
def test_keys_are_named_at_any_depth_of_any_schema(token, message):
    with pytest.raises(BadValue) as raised:
        decode({"owners": {"acme": {"tokens": [{"name": "a", "lifetime": "1s"}, token]}}}, Nested)
    assert str(raised.value).startswith(message)
