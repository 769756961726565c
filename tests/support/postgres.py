"""A private PostgreSQL cluster for the tests, and PgBouncer in front of it. Loopback only."""

import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from tests.support.outside import missing

USER = "turnkeep"
PASSWORD = "test-password"
_EMPTY_THE_DATABASE = """DO $$ DECLARE command text; BEGIN
    FOR command IN
        SELECT format('DROP PUBLICATION %I', pubname) FROM pg_publication UNION ALL
        SELECT format('DROP SCHEMA %I CASCADE', nspname) FROM pg_namespace
        WHERE nspname !~ '^(pg_|information_schema$)'
    LOOP EXECUTE command; END LOOP;
    CREATE SCHEMA public;
    GRANT USAGE ON SCHEMA public TO PUBLIC;
END $$"""


def _programs():
    found = list(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not found:
        missing("PostgreSQL is not installed; on Debian, apt-get install postgresql")
    return max(found, key=lambda path: float(path.parts[-3])).parent


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def with_ports(url, *ports):
    """The URL, with a host on loopback for each of these ports."""
    parts = urlsplit(url)
    hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
    return parts._replace(netloc=f"{parts.netloc.rpartition('@')[0]}@{hosts}").geturl()


class PostgresCluster:
    """Use it in a `with`, or call `start` and at last `remove`. Keywords are server settings."""

    def __init__(self, standby_of=None, auth="scram-sha-256", **settings):
        self._programs = _programs()
        self._names = (f"test_{n}" for n in itertools.count())
        self._in_use, self._spare = [], []  # The names of databases.
        self._process = None
        self.folder = Path(tempfile.mkdtemp(prefix="turnkeep-postgres-"))
        self._data = self.folder / "data"
        self._spawning = {"cwd": self.folder, "env": {"LC_ALL": "C", "PGPASSWORD": PASSWORD}}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            account = pwd.getpwnam("postgres")
            os.chown(self.folder, account.pw_uid, account.pw_gid)
            self._spawning |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
        if standby_of:
            self._copy(standby_of)
        else:
            options = ["-U", USER, "-A", auth, "-E", "UTF8", "--no-sync"]
            options += ["--pwfile", self.file("password", PASSWORD)]
            self._run("initdb", "-D", self._data, *options)
        self.port = _free_port()  # Only now, or another test may take it first.
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 200,
            "shared_buffers": "64MB",
            "wal_retrieve_retry_interval": "100ms",
        } | settings
        self._configure()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.remove()

    @property
    def pid(self):
        return self._process.pid

    def start(self):
        """Returns once it takes connections. Does nothing if it is running."""
        if self._process is None:
            self._process = self._serve([self._programs / "postgres", "-D", self._data], self.port)

    def stop(self, mode="fast"):
        """The modes are pg_ctl's: smart, fast and immediate."""
        signals = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}
        if self._process is not None:
            self._process.send_signal(signals[mode])
            self._process.wait(60)
            self._process = None

    def restart(self):
        self.stop()
        self.start()

    def crash(self):
        """Kills every process of the cluster. It stays down until `start`, which recovers it."""
        self._process.send_signal(signal.SIGSTOP)  # So that it starts no more children.
        children = psutil.Process(self.pid).children()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                while child.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.005)
        self._process.kill()
        self._process.wait()
        self._process = None

    def follow(self, primary):
        """Drops its data, and starts again on the same port as a standby of that cluster."""
        self.stop("immediate")
        shutil.rmtree(self._data)
        self._copy(primary)
        self._configure()
        self.start()

    def promote(self):
        """Makes this standby a primary, with whatever it has received."""
        assert self.sql("SELECT pg_promote()") == "t"

    def wait_for_standby(self):
        """Returns once a standby has replayed all that this primary has written so far."""
        written = self.sql("SELECT pg_current_wal_flush_lsn()")
        deadline = time.monotonic() + 60
        while not self.sql(f"SELECT 1 FROM pg_stat_replication WHERE replay_lsn >= '{written}'"):
            assert time.monotonic() < deadline, "the standby did not catch up"
            time.sleep(0.05)

    def remove(self):
        self.stop("immediate")
        shutil.rmtree(self.folder)

    def url(self, database="postgres"):
        return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty database. Emptying a spare one costs far less than making one."""
        name = next(self._names)
        commands = [f"CREATE DATABASE {name}"]
        if self._spare:
            old = self._spare.pop()
            commands = [
                f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{old}'",
                f"ALTER DATABASE {old} RENAME TO {name}",  # So that its old URL leads nowhere.
                f"ALTER DATABASE {name} RESET ALL",
                rf"\connect {name}",
                _EMPTY_THE_DATABASE,
            ]
        options = [f"--command={each}" for each in commands]
        self._run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", *options, self.url())
        self._in_use.append(name)
        return self.url(name)

    def take_back_databases(self):
        """Lets `new_database` reuse those that it has given out so far."""
        self._spare += self._in_use
        self._in_use = []

    def sql(self, statement, url=None):
        """What psql prints for the statement, as the superuser, without headings."""
        return self._run("psql", "-XAtq", "-c", statement, url or self.url()).strip()

    def load(self, path, url):
        """Runs a file of SQL, such as a dump."""
        script = self.file(path.name, path.read_text())
        self._run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-f", script, url)

    def file(self, name, text):
        """Writes a file that the cluster's user can read."""
        path = self.folder / name
        path.write_text(text)
        path.chmod(0o600)
        os.chown(path, self.folder.stat().st_uid, -1)
        return path

    @contextmanager
    def pgbouncer(self, **settings):
        """Runs PgBouncer in transaction mode, and gives its port."""
        program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
        if not program:
            missing("PgBouncer is not installed; on Debian, apt-get install pgbouncer")
        port = _free_port()
        settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": port,
            "unix_socket_dir": "",
            "pool_mode": "transaction",
            "auth_type": "scram-sha-256",
            "auth_file": self.file("users.txt", f'"{USER}" "{PASSWORD}"\n'),
        } | settings
        lines = ["[databases]", f"* = host=127.0.0.1 port={self.port}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        process = self._serve([program, self.file("pgbouncer.ini", "\n".join(lines) + "\n")], port)
        try:
            yield port
        finally:
            process.kill()
            process.wait()

    def _copy(self, primary):
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        self._run("pg_basebackup", "-D", self._data, "-d", primary.url(), *options)

    def _configure(self):
        with (self._data / "postgresql.conf").open("a") as config:
            config.writelines(f"{name} = '{value}'\n" for name, value in self._settings.items())

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, **self._spawning)
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stdout}{done.stderr}")
        return done.stdout

    def _serve(self, command, port):
        log = self.folder / "log"
        with log.open("a") as output:
            process = subprocess.Popen(command, stdout=output, stderr=output, **self._spawning)
        probe = [self._programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
        probe += ["-U", USER, "-d", "postgres"]
        deadline = time.monotonic() + 60
        while subprocess.run(probe, **self._spawning).returncode:
            if process.poll() is not None or time.monotonic() > deadline:
                process.kill()
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.02)
        return process


@pytest.fixture(scope="session")
def shared_cluster():
    # Only a power cut would show the difference, and syncing is slow.
    with PostgresCluster(fsync="off") as cluster:
        yield cluster


@pytest.fixture
def postgres(shared_cluster):
    """A cluster that all tests share. A test that stops it must start it again.

    A database from `new_database` lasts until the test ends.
    """
    shared_cluster.take_back_databases()
    return shared_cluster
