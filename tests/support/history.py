import sqlite3
import zlib
from contextlib import closing


def stored_history(project):
    """The bytes of the recent runs, and of those that are kept for long, in a stopped daemon's database."""
    with closing(sqlite3.connect(project.path / ".foopipes/foopipes.db")) as database:
        database.text_factory = bytes
        recent = database.execute("SELECT * FROM documents WHERE CAST(namespace AS TEXT) LIKE 'history:%'").fetchall()
        kept = [zlib.decompress(block[1:]) for (block,) in database.execute("SELECT content FROM kept_runs")]
    assert recent
    assert kept
    return [cell for row in recent for cell in row if type(cell) is bytes] + kept
