"""The backend's own schema: its tables, their versions, and how several replicas agree on upgrading them."""

import re
from typing import Any

import asyncpg

from foopipes.api import OutageError, stable_id

# The schema's version is the number of these that it has had. Add to the list; never edit an entry.
MIGRATIONS = [
    """
    create table {0}.members (
        id      text primary key,
        folder  text not null,
        process text not null,
        expires timestamptz not null,
        running bytea not null default ''
    );
    create table {0}.writers (id text primary key, number bigint not null, seen timestamptz not null);
    create table {0}.settings (revision bigint not null);
    insert into {0}.settings values (0);

    -- Deleting a member frees its messages and its leases in one step.
    create table {0}.messages (
        pipeline  text not null,
        position  bigserial,
        published float8 not null,
        owner     text references {0}.members on delete set null,
        claim     bigint,
        record    bytea not null,
        primary key (pipeline, position)
    ) with (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0);
    create index on {0}.messages (owner) where owner is not null;
    create table {0}.leases (name text primary key, holder text references {0}.members on delete set null, value bytea);

    create table {0}.deferred (
        position  bigserial primary key,
        due       timestamptz not null,
        pipeline  text not null,
        published float8 not null,
        record    bytea not null
    );
    create index on {0}.deferred (due, position);
    create index on {0}.deferred (pipeline);

    create table {0}.dead_letters (position bigserial unique, id text primary key, pipeline text,
                                   record bytea not null);
    create index on {0}.dead_letters (pipeline, position);

    create table {0}.replies (position bigserial, address text, sent timestamptz not null, body bytea not null,
                              primary key (address, position));

    -- Names may be too long for an index, and may hold a NUL: `id` and `shelf` are digests of them.
    create table {0}.documents (
        id        bytea primary key,
        shelf     bytea not null,
        position  bigserial,
        key       bytea not null,
        expires   timestamptz,
        is_binary boolean not null,
        body      bytea
    ) with (fillfactor = 80);
    create index on {0}.documents (shelf, position);
    create index on {0}.documents (expires) where expires is not null;

    create table {0}.runs (
        position bigserial primary key,
        process  text not null,
        pipeline text not null,
        failed   boolean not null,
        count    integer not null,
        lines    bytea not null
    );
    create index on {0}.runs (pipeline);
    """,
    """
    create table {0}.kept_runs (
        position bigserial primary key,
        time     float8 not null,
        size     integer not null,
        labels   bigint[] not null,
        content  bytea not null
    );
    create index on {0}.kept_runs using gin (labels);
    """,
]


def schema_name(group: str) -> str:
    """It needs no quotes, and fits PostgreSQL's 63 bytes."""
    if re.fullmatch("[a-z0-9_]{1,40}", group):
        return f"foopipes_{group}"
    return f"foopipes_{re.sub('[^a-z0-9]', '_', group.lower())[:41]:_<41}{stable_id(group)[:12]}"


async def upgrade(connection: Any, schema: str) -> None:
    """Raises `OutageError` for a schema from a newer Foopipes, which is left untouched."""
    if await _version(connection, schema) == len(MIGRATIONS):
        return
    async with connection.transaction(isolation="read_committed"):
        await connection.execute("select pg_advisory_xact_lock(hashtextextended($1, 0))", schema)
        if not await connection.fetchval("select count(*) from pg_namespace where nspname = $1", schema):
            await connection.execute(f"create schema {schema}")
        await connection.execute(f"create table if not exists {schema}.version (version integer not null)")
        for migration in MIGRATIONS[await _version(connection, schema) :]:
            await connection.execute(migration.format(schema))
        await connection.execute(
            f"delete from {schema}.version; insert into {schema}.version values ({len(MIGRATIONS)})"
        )


async def _version(connection: Any, schema: str) -> int:
    try:
        version: int = await connection.fetchval(f"select coalesce(max(version), 0) from {schema}.version")
    except asyncpg.UndefinedTableError:
        return 0
    if version > len(MIGRATIONS):
        raise OutageError(
            f"the schema {schema} has version {version}, from a newer Foopipes; this one reads up to {len(MIGRATIONS)}"
        )
    return version
