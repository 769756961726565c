"""URLs, rights and migrations."""

import asyncio
import subprocess
import sys
import traceback
from urllib.parse import parse_qs, quote, urlsplit

import pytest

from tests.support.postgres import PASSWORD, USER
from tests.unit.store.trees import Tree
from turnkeep_server.base.errors import SetupError
from turnkeep_server.store.postgres import startup
from turnkeep_server.store.postgres.address import parse_address

VERSION = "SELECT version FROM turnkeep.turnkeep_schema"
ODD_PASSWORD = "s3cr@t/pa?ss#w%rd[+]"


async def refused(opened, url, message):
    with pytest.raises(SetupError, match=message) as raised:
        await opened(url)
    shown = "".join(traceback.format_exception(raised.value))
    assert "s3cr" not in shown and PASSWORD not in shown


@pytest.fixture
def plain_user(postgres, postgres_url):
    """The name and URL of a user with no rights."""
    name = "user_" + postgres_url.rpartition("/")[2]
    postgres.sql(f"CREATE ROLE {name} LOGIN PASSWORD '{ODD_PASSWORD}'")
    login = f"{name}:{quote(ODD_PASSWORD, safe='')}"
    return name, postgres_url.replace(f"{USER}:{PASSWORD}", login)


async def test_a_hosting_services_url_works_in_a_schema_made_for_the_user(
    opened, postgres, postgres_url, plain_user
):
    name, url = plain_user
    postgres.sql(f'CREATE SCHEMA "My-app" AUTHORIZATION {name}', postgres_url)
    options = "schema=My-app&sslmode=prefer&channel_binding=prefer&connect_timeout=9&pgbouncer=true"
    store = await opened(f" {url.replace('postgresql:', 'postgres:')}?{options}\n")
    tree = await Tree(store).commit()
    assert await store.head(tree.id)
    assert await (await opened(postgres_url)).head(tree.id) is None


@pytest.mark.parametrize(
    "options", ["sslmode=require&channel_binding=require", "sslrootcert=system"]
)
def test_asking_for_a_trusted_server_checks_its_certificate(options):
    dsn = parse_address(f"postgres://user@db.example/app?{options}").dsn
    assert parse_qs(urlsplit(dsn).query)["sslmode"] == ["verify-full"]


@pytest.mark.parametrize(
    "password",
    ["s3cr@t", "s3cr/t", "s3cr?t", "s3cr#t", "s3cr[t", "12/s3cr", "12?s3cr=t", "a@b/s3cr"],
)
def test_an_unescaped_password_is_explained(password):
    with pytest.raises(SetupError, match="%40") as raised:
        parse_address(f"postgresql://user:{password}@127.0.0.1/app")
    assert "s3cr" not in str(raised.value)


@pytest.mark.parametrize(
    ("url", "environ", "hosts", "seconds"),
    [
        ("a/app", {}, [("a", None)], 15),
        ("a/app?port=6&connect_timeout=0", {}, [("a", 6)], 15),
        ("a:1,[::1]:2,c/app", {"PGPORT": "3"}, [("a", 1), ("::1", 2), ("c", 3)], 3),
        ("/app?host=a,b&port=1,2&connect_timeout=7", {}, [("a", 1), ("b", 2)], 7),
        ("/app", {"PGHOST": "a,::1", "PGCONNECT_TIMEOUT": "4"}, [("a", None), ("::1", None)], 4),
        ("%2Frun%2Fdb/app", {}, [("/run/db", None)], 15),
        ("/app?host=/cloudsql/project:region:db", {}, [("/cloudsql/project:region:db", None)], 15),
        ("/app", {}, [(None, None)], 15),
    ],
)
def test_hosts_are_read_wherever_libpq_takes_them(monkeypatch, url, environ, hosts, seconds):
    for name in ("PGHOST", "PGPORT", "PGCONNECT_TIMEOUT"):
        monkeypatch.setenv(name, environ.get(name, ""))
    address = parse_address(f"postgresql://user@{url}")
    assert [(host.name, host.port) for host in address.hosts] == hosts
    assert address.connect_seconds == seconds


async def test_a_wrong_url_is_explained_without_its_password(opened, postgres, postgres_url):
    for url, message in [
        (postgres_url.replace(PASSWORD, "s3cret"), "password authentication failed"),
        (postgres.url("absent"), '"absent" does not exist'),
        (postgres_url.replace(str(postgres.port), "99999"), "cannot connect"),
        (postgres_url + "?sslmode=require", "SSL"),
        (postgres_url + "?sslmode=s3cret", "sslmode"),
        (postgres_url + "?s3cret=1", "use parameter 1: .* not one of"),
        (postgres_url + "?sslmod=s3cret&user=u&poolSize=2", "cannot use sslmod, poolSize: "),
        (postgres_url + "?password=a&secret=s3cr", r"cannot use parameter 2 \(.*%26\): "),
        (postgres_url + "?connect_timeout=s3cret", "connect_timeout must be"),
        (postgres_url + "?port=1,2", "port must be"),
        (postgres_url + "?target_session_attrs=standby", "target_session_attrs must"),
        (postgres_url + "?schema=a;b", "schema must be"),
        (f"{postgres_url}?listen_url={postgres.url('absent')}", "does not exist"),
    ]:
        await refused(opened, url, message)


async def test_a_database_that_never_answers_is_given_up(opened):
    writers = []
    async with await asyncio.start_server(lambda _, w: writers.append(w), "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        url = f"postgres://u:s3cret@127.0.0.1:{port}/x?connect_timeout=0.1"
        await refused(opened, url, "did not answer")
        for writer in writers:
            writer.close()


async def test_a_password_file_is_not_read(opened, postgres_url, tmp_path, monkeypatch):
    (tmp_path / ".pgpass").write_text(f"*:*:*:*:{PASSWORD}\n")
    (tmp_path / ".pgpass").chmod(0o600)
    monkeypatch.setenv("PGPASSFILE", str(tmp_path / ".pgpass"))
    monkeypatch.delenv("PGPASSWORD", raising=False)
    url = postgres_url.replace(f":{PASSWORD}", "")
    await refused(opened, url, "password authentication failed")
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    await opened(url)


async def test_missing_rights_are_named(opened, postgres, postgres_url, plain_user):
    name, url = plain_user
    await refused(opened, url, "permission denied for database")
    await opened(postgres_url)
    await refused(opened, url, "permission denied for schema")
    grant = f"GRANT USAGE ON SCHEMA turnkeep TO {name}; GRANT {{}} ON ALL TABLES IN SCHEMA turnkeep"
    postgres.sql(f"{grant.format('SELECT')} TO {name}", postgres_url)
    await refused(opened, url, "lacks the right to INSERT")
    postgres.sql(f"{grant.format('INSERT, UPDATE, DELETE')} TO {name}", postgres_url)
    await Tree(await opened(url)).commit()
    tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'turnkeep'"
    for table in set(postgres.sql(tables, postgres_url).split()) - {"turnkeep_schema"}:
        postgres.sql(f"REVOKE UPDATE ON turnkeep.{table} FROM {name}", postgres_url)
        await refused(opened, url, f"lacks the right to UPDATE on turnkeep.{table}")
        postgres.sql(f"GRANT UPDATE ON turnkeep.{table} TO {name}", postgres_url)


@pytest.mark.parametrize(
    ("setting", "message"),
    [("isolation = serializable", "ALTER ROLE"), ("read_only = on", "read-only")],
)
async def test_an_unfit_database_is_refused(opened, postgres, postgres_url, setting, message):
    name = postgres_url.rpartition("/")[2]
    postgres.sql(f"ALTER DATABASE {name} SET default_transaction_{setting}")
    await refused(opened, postgres_url, message)


async def test_another_programs_table_is_left_alone(opened, postgres, postgres_url):
    postgres.sql("CREATE TABLE sessions (x int)", postgres_url)
    await refused(opened, postgres_url + "?schema=public", '"sessions" already exists')
    assert postgres.sql("SELECT relname FROM pg_stat_user_tables", postgres_url) == "sessions"


async def test_a_newer_schema_is_refused_untouched(opened, postgres, postgres_url):
    await opened(postgres_url)
    postgres.sql("UPDATE turnkeep.turnkeep_schema SET version = 99", postgres_url)
    await refused(opened, postgres_url, "newer turnkeep")
    assert postgres.sql(VERSION, postgres_url) == "99"


async def test_a_newer_schema_that_older_servers_may_ignore_is_used(opened, postgres, postgres_url):
    await opened(postgres_url)
    assert postgres.sql(VERSION, postgres_url) == "3"  # All that the first release accepts.
    postgres.sql("UPDATE turnkeep.turnkeep_schema SET applied = 99", postgres_url)
    await Tree(await opened(postgres_url)).commit()


async def test_replicas_that_start_together_migrate_once(
    opened, postgres, postgres_url, monkeypatch
):
    await asyncio.gather(*(opened(postgres_url) for _ in range(6)))
    scripts = [*startup.migration_scripts(startup.__package__), "CREATE TABLE $schema.added ();"]
    monkeypatch.setattr(startup, "migration_scripts", lambda _: scripts)
    await asyncio.gather(*(opened(postgres_url) for _ in range(6)))
    assert postgres.sql(VERSION, postgres_url) == str(len(scripts))


async def test_a_database_that_publishes_every_table_works(opened, postgres, postgres_url):
    postgres.sql("CREATE PUBLICATION everything FOR ALL TABLES", postgres_url)
    tree = await Tree(await opened(postgres_url)).commit()
    await tree.add(b"more")
    await tree.release(spent=1)
    keyless = """SELECT tablename FROM pg_tables WHERE schemaname = 'turnkeep' AND NOT EXISTS (
        SELECT FROM pg_index
        WHERE indrelid = to_regclass('turnkeep.' || tablename) AND indisprimary)"""
    assert postgres.sql(keyless, postgres_url) == ""


def test_the_driver_is_not_imported_for_sqlite():
    code = "import sys, turnkeep_server.store.opening; assert 'asyncpg' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
