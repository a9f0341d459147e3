"""The database file: its tables, their versions, and how it is opened."""

import sqlite3
from contextlib import closing
from pathlib import Path

from foopipes.api import FoopipesError, limits, sync_path

APPLICATION_ID = int.from_bytes(b"FOOP")
WAL_BYTES = 8 * limits.MIB
CHECKED_BYTES = 16 * limits.MIB
"""A larger file would delay the start if it were read whole, so damage deep in it is found when it is reached."""
_SMALLEST_BYTES = 512

# The file's version is the number of these that it has had. Add to the list; never edit an entry.
# AUTOINCREMENT keeps a position from being used twice, which would hide the new row behind a reader's cursor.
MIGRATIONS = [
    """
    CREATE TABLE messages (
        position  INTEGER PRIMARY KEY AUTOINCREMENT,
        pipeline  TEXT NOT NULL,
        published REAL NOT NULL,
        record    BLOB NOT NULL CHECK (typeof(record) = 'blob')
    );
    CREATE INDEX messages_by_pipeline ON messages (pipeline);

    CREATE TABLE deferred (
        position  INTEGER PRIMARY KEY,
        due       REAL NOT NULL,
        pipeline  TEXT NOT NULL,
        published REAL NOT NULL,
        record    BLOB NOT NULL CHECK (typeof(record) = 'blob')
    );
    CREATE INDEX deferred_by_due ON deferred (due);
    CREATE INDEX deferred_by_pipeline ON deferred (pipeline);

    CREATE TABLE dead_letters (
        position INTEGER PRIMARY KEY AUTOINCREMENT,
        id       TEXT NOT NULL UNIQUE,
        pipeline TEXT,
        expires  REAL,
        record   BLOB NOT NULL CHECK (typeof(record) = 'blob')
    );
    CREATE INDEX dead_letters_by_pipeline ON dead_letters (pipeline, position, expires);
    CREATE INDEX dead_letters_by_expiry ON dead_letters (expires) WHERE expires IS NOT NULL;

    CREATE TABLE documents (
        position   INTEGER PRIMARY KEY AUTOINCREMENT,
        namespace  BLOB NOT NULL,
        index_name BLOB NOT NULL,
        data_type  BLOB NOT NULL,
        key        BLOB NOT NULL CHECK (typeof(key) = 'blob'),
        expires    REAL,
        is_binary  INTEGER NOT NULL CHECK (is_binary IN (0, 1)),
        body       BLOB NOT NULL CHECK (typeof(body) = 'blob'),
        UNIQUE (namespace, index_name, data_type, key)
    );
    CREATE INDEX documents_by_expiry ON documents (expires) WHERE expires IS NOT NULL;
    """,
    # Unrouted letters no longer expire. The column stays, unused: SQLite before 3.35 cannot drop it.
    """
    DROP INDEX dead_letters_by_expiry;
    DROP INDEX dead_letters_by_pipeline;
    UPDATE dead_letters SET expires = NULL WHERE expires IS NOT NULL;
    CREATE INDEX dead_letters_by_pipeline ON dead_letters (pipeline);
    """,
    """
    CREATE TABLE kept_runs (
        start   INTEGER PRIMARY KEY,
        size    INTEGER NOT NULL,
        time    REAL NOT NULL,
        content BLOB NOT NULL
    );
    CREATE TABLE kept_labels (segment INTEGER, label INTEGER, block INTEGER, PRIMARY KEY (segment, label, block))
        WITHOUT ROWID;
    """,
]

# An exclusive lock keeps out a second connection, whose checkpoints can corrupt the file before SQLite 3.51.3.
_SETTINGS = f"""
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA journal_size_limit = {WAL_BYTES};
    PRAGMA secure_delete = FAST;
    PRAGMA temp_store = MEMORY;
"""


def connect(file: Path) -> sqlite3.Connection:
    """Creates or upgrades the file. One that cannot be used is left as it is, and raises `FoopipesError`."""
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not file.exists():
            _create(file)
        elif file.stat().st_size < _SMALLEST_BYTES:  # SQLite would take it for a new database
            raise FoopipesError(damaged(file, "it has been emptied"))
        return _upgrade(file, usable_version(file))
    except (OSError, sqlite3.OperationalError) as error:
        raise FoopipesError(f"cannot open {file}: {error}") from None
    except sqlite3.DatabaseError as error:
        raise FoopipesError(damaged(file, error)) from None


def damaged(file: Path, cause: object) -> str:
    return f"{file} is damaged ({cause}); restore the data folder from a backup, or move it away to start empty"


def _create(file: Path) -> None:
    """It gets its name only once it has content, so that a crash cannot leave what looks like an emptied file."""
    draft = file.with_name(f".{file.name}")
    for leftover in draft, Path(f"{draft}-journal"), Path(f"{file}-wal"):
        leftover.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    with closing(sqlite3.connect(draft)) as connection:
        connection.executescript(f"PRAGMA auto_vacuum = INCREMENTAL; PRAGMA application_id = {APPLICATION_ID};")
    draft.replace(file)
    sync_path(file.parent)


def usable_version(file: Path) -> int:
    # A connection that may write would fold a leftover log into the file; one that may not would leave a new log.
    mode = "ro" if Path(f"{file}-wal").exists() else "rw"
    with closing(sqlite3.connect(f"{file.absolute().as_uri()}?mode={mode}", uri=True, timeout=0)) as connection:
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        owner = connection.execute("PRAGMA application_id").fetchone()[0]
        if connection.execute("SELECT 1 FROM sqlite_master").fetchall() and owner != APPLICATION_ID:
            raise FoopipesError(f"{file} is another program's database")
        if version > len(MIGRATIONS):
            raise FoopipesError(
                f"{file} has version {version}, from a newer Foopipes; this one reads up to {len(MIGRATIONS)}"
            )
        if file.stat().st_size <= CHECKED_BYTES:
            verdict = connection.execute("PRAGMA quick_check(1)").fetchone()[0]
            if verdict != "ok":
                raise FoopipesError(damaged(file, verdict.splitlines()[-1]))
    return version


def _upgrade(file: Path, version: int) -> sqlite3.Connection:
    connection = sqlite3.connect(file, isolation_level=None, timeout=0, check_same_thread=False)
    try:
        connection.executescript(_SETTINGS)
        if steps := MIGRATIONS[version:]:
            stamp = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {len(MIGRATIONS)};"
            connection.executescript(f"BEGIN; {''.join(steps)} {stamp} COMMIT")
    except BaseException:
        connection.close()
        raise
    return connection
