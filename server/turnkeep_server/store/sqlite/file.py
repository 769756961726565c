"""Finds, checks, locks and migrates the database file."""

import fcntl
import os
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

from turnkeep_server.base.errors import SetupError
from turnkeep_server.store.migrations import migration_scripts
from turnkeep_server.store.sqlite.reserve import free_for_start

APPLICATION_ID = int.from_bytes(b"TnKp")
PAGE_BYTES = 1024  # A commit rewrites a dozen pages for a few small rows, so small pages cost less.
WAL_BYTES = 8 << 20
BUSY_MILLISECONDS = 2000
FULL_DISK_ERRORS = ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE")
_OLDEST_SQLITE = (3, 35)

# These change no value. Without them, `sqlite3` raises and clears an error for each that it binds.
sqlite3.register_adapter(bytes, bytes)
sqlite3.register_adapter(type(None), lambda _: None)


def path_of(url: str) -> Path:
    name = url.removeprefix("sqlite:///")
    if name == url or not name or "\0" in name:
        raise SetupError(
            "a SQLite store's URL is sqlite:///relative/path.db or sqlite:////absolute/path.db"
        )
    if name == ":memory:" or "?" in name:
        raise SetupError("a SQLite store's URL names a file on disk, and takes no options")
    # Every name for the file must lead to the same lock.
    return Path(os.path.realpath(os.path.expanduser(name)))


def connect(path: Path, options: str) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{path.as_uri()}?{options}",
        uri=True,
        timeout=BUSY_MILLISECONDS / 1000,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=256,
    )


def open_for_reading(path: Path, resources: ExitStack) -> sqlite3.Connection:
    db = resources.enter_context(closing(connect(path, "mode=ro")))
    db.execute("PRAGMA temp_store = MEMORY")
    return db


def open_for_writing(path: Path, resources: ExitStack) -> sqlite3.Connection:
    """The file is ours alone until `resources` closes."""
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise SetupError(f"Python has SQLite {sqlite3.sqlite_version}; the store needs 3.35")
    scripts = migration_scripts(__package__)
    check_place(path)
    _lock(path, resources)
    free_for_start(path)
    if not path.exists():
        path.touch(0o600)  # The WAL gets the same mode.
    if path.stat().st_size:
        check_content(path, len(scripts))
    db = resources.enter_context(closing(connect(path, "mode=rw")))
    db.executescript(f"""
        PRAGMA page_size = {PAGE_BYTES};
        PRAGMA synchronous = FULL;
        PRAGMA fullfsync = ON;
        PRAGMA secure_delete = ON;
        PRAGMA temp_store = MEMORY;
        PRAGMA wal_autocheckpoint = 0;
        PRAGMA journal_size_limit = {WAL_BYTES};
    """)
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version < len(scripts):
        db.executescript(f"""
            BEGIN IMMEDIATE;
            PRAGMA application_id = {APPLICATION_ID};
            {"".join(scripts[version:])}
            PRAGMA user_version = {len(scripts)};
            COMMIT;
        """)
    # Only now, so that the application id is in the file itself from the first.
    if db.execute("PRAGMA journal_mode = WAL").fetchone() != ("wal",):
        raise SetupError(f"the store {path} is on a file system that cannot hold a SQLite WAL")
    return db


def cannot_open(path: Path, error: sqlite3.Error | OSError) -> SetupError:
    if getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
        return SetupError(f"the store {path} is locked by another program")
    if getattr(error, "sqlite_errorname", "") in FULL_DISK_ERRORS:
        return SetupError(f"cannot open the store {path}: its disk is full; free about 10 MiB")
    return SetupError(f"cannot open the store {path}: {error}")


def check_place(path: Path) -> None:
    if not path.parent.is_dir():
        raise SetupError(f"cannot open the store {path}: there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise SetupError(f"cannot open the store {path}: it is not a file")
    for needed in (path, path.parent):
        if needed.exists() and not os.access(needed, os.R_OK | os.W_OK):
            raise SetupError(f"cannot open the store {path}: this user cannot write to {needed}")


def _lock(path: Path, resources: ExitStack) -> None:
    # The side file stays: deleting it would let two servers lock two files of one name.
    descriptor = os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
    resources.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise SetupError(
            f"the store {path} is in use by another turnkeep process; stop it, choose another "
            "file, or use PostgreSQL to run several servers"
        ) from None


def check_content(path: Path, newest: int) -> None:
    """Only reads: an ordinary connection would replay a journal or WAL into the file."""
    # The header is enough, so a schema that is half checkpointed must not stop us.
    with closing(connect(path, "immutable=1")) as db:
        try:
            db.execute("PRAGMA writable_schema = ON")
            (application,) = db.execute("PRAGMA application_id").fetchone()
            (version,) = db.execute("PRAGMA user_version").fetchone()
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_NOTADB:
                raise
            raise SetupError(f"{path} is not a turnkeep store: it is not a database") from None
    if application != APPLICATION_ID:
        raise SetupError(f"{path} is not a turnkeep store: it is another program's database")
    if Path(f"{path}-wal").exists():
        with closing(connect(path, "mode=ro")) as db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > newest:
        raise SetupError(
            f"the store {path} was written by a newer turnkeep (schema {version}, and this one "
            f"knows up to {newest}); upgrade turnkeep"
        )
