"""The jobs on PostgreSQL, with fsync on."""

import contextlib
import sqlite3
import subprocess
import sys
import time

import psycopg

from bench.measure import PEERS, daemon, fill, medians, megabytes, program, rate, row, scratch, size_of, versus
from bench.orders import RESHAPE, encoded, order, reshaped
from bench.queues import EMBEDDED, into_file
from tests.support.postgres import PostgresServer, psql


@contextlib.contextmanager
def databases():
    """Gives a function that makes an empty one."""
    with contextlib.closing(PostgresServer(fsync="on", ssl="off").start()) as server:
        yield lambda: server.url_of(server.new_database())


def upsert(count=100_000):
    expected = reshaped(count)

    def into_table(url, start):
        psql(url, "create table totals (id bigint primary key, total numeric(12, 2))")
        # One connection and the newest id, so that watching takes little from the two cores.
        with psycopg.connect(url, autocommit=True) as watcher, start():
            newest = f"select coalesce(max(id) - {order(0)['id']}, 0) from totals"
            result = rate(lambda: watcher.execute(newest).fetchone()[0], count - 1, count, 0.02)
        assert psql(url, "select id, total::int from totals order by id") == [
            f"{e['id']}|{e['total']}" for e in expected
        ]
        return result

    def ours():
        url = new_database()
        config = f"""
            services: {{ sql: {{ type: sql, url: "{url}" }} }}
            pipelines:
              - {{ when: [{{ queue: in }}], do: [{RESHAPE}], to: [{{ upsert: totals, key: id }}] }}
        """
        with scratch(config) as project:
            fill(project, count)
            return into_table(url, lambda: daemon(project))

    def theirs():
        url = new_database()
        with scratch() as project:
            with contextlib.closing(sqlite3.connect(project.path / "queue.db")) as database, database:
                database.executescript("PRAGMA journal_mode=WAL; CREATE TABLE messages (id INTEGER PRIMARY KEY, body)")
                database.executemany(
                    "INSERT INTO messages VALUES (?, ?)", ((n, encoded(order(n))) for n in range(count))
                )
            return into_table(url, lambda: program(project, sys.executable, PEERS / "asyncpg_loop.py", url))

    with databases() as new_database:
        mine, peer = medians(ours, theirs)
    versus("Embedded queue in, reshape, upsert into PostgreSQL", mine, "asyncpg loop", peer)


def postgres(count=50_000):
    def ours():
        with scratch(
            f"services: {{ queue: {{ type: postgres, url: '{new_database()}', group: bench }} }}{EMBEDDED}"
        ) as project:
            fill(project, count)
            with daemon(project):
                return into_file(project, count, reshaped(count))

    def theirs(script, count):
        command = sys.executable, PEERS / script, new_database()
        with scratch() as project:
            project.write("input.jsonl", b"".join(encoded(order(n)) + b"\n" for n in range(count)))
            subprocess.run([*command, "fill"], cwd=project.path, check=True)
            with program(project, *command, "work"):
                return into_file(project, count, reshaped(count))

    with databases() as new_database:
        mine, pgqueuer, procrastinate = medians(
            ours, lambda: theirs("pgqueuer_app.py", count), lambda: theirs("procrastinate_app.py", count // 10)
        )
    versus("PostgreSQL queue in, reshape, append to a file, ack", mine, "PGQueuer", pgqueuer)
    versus("The same", mine, "Procrastinate", procrastinate)


def export(counts=(1_000_000, 10_000_000)):
    """A query's rows to a file."""
    row("rows to a file", "µs for each", "peak MB")
    row(*["---"] * 3)
    with databases() as new_database:
        for count in counts:
            query = f"select 100000000 + n as id, 19.90 as total from generate_series(1, {count}) n"
            config = f"""
                services: {{ sql: {{ type: sql, url: "{new_database()}" }} }}
                pipelines:
                  - {{ when: [{{ queue: in }}], do: [{{ sql: "{query}" }}], to: [{{ file: out, append: true }}] }}
            """
            with scratch(config) as project:
                fill(project, 1)
                began = time.monotonic()
                with daemon(project) as process:
                    rate(size_of(project.path / "out"), count * len('{"id":100000001,"total":19.90}\n'), count, 0.1)
                    seconds, peak = time.monotonic() - began, megabytes(process.pid, "VmHWM")
            row(f"{count:,}", f"{seconds / count * 1e6:.0f}", f"{peak:.0f}")


def bloat(minutes=8, a_second=500):
    """The schema's size under a steady load, which also writes the same thousand state keys over and over."""
    row("minute", "messages", "MB: messages", "documents", "the whole schema")
    row(*["---"] * 5)
    lines = b"".join(encoded({**order(n), "id": n}) + b"\n" for n in range(2 * a_second))
    sizes = """
        select sum(size) filter (where relname = 'messages'), sum(size) filter (where relname = 'documents'), sum(size)
        from (select relname, pg_total_relation_size(relid) / 1e6 as size from pg_stat_user_tables) tables"""
    with databases() as new_database:
        config = f"""
            services: {{ queue: {{ type: postgres, url: "{(url := new_database())}", group: bench }} }}
            pipelines: [{{ when: [{{ queue: in }}], to: [{{ store: state, key: "#{{id}}" }}] }}]
        """
        with scratch(config) as project:
            running, began = project.start(), time.monotonic()
            for second in range(2, 60 * minutes + 1, 2):
                assert running.api("POST", "topics/in", lines, {"Content-Type": "application/x-ndjson"}).status == 202
                time.sleep(max(0, began + second - time.monotonic()))
                if not second % 60:
                    figures = (f"{float(size):.0f}" for size in psql(url, sizes)[0].split("|"))
                    row(second // 60, f"{second * a_second:,}", *figures)
