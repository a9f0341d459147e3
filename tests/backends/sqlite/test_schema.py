import sqlite3
from contextlib import closing

import pytest

from foopipes.api import Address, FoopipesError
from foopipes.backends.sqlite import schema
from foopipes.backends.sqlite.folder import FILE_NAME, open_data_folder


@pytest.fixture
async def file(tmp_path):
    folder = await open_data_folder(tmp_path)
    await folder.documents("state").put(Address("a"), "kept" * 20_000)
    await folder.close()
    return tmp_path / FILE_NAME


def execute(file, script):
    with closing(sqlite3.connect(file)) as connection:
        connection.executescript(script)


def contents(path):
    return {file.name: file.read_bytes() for file in path.iterdir() if not file.name.endswith("-shm")}


async def assert_refused_untouched(path, reason):
    before = contents(path)
    with pytest.raises(FoopipesError, match=reason) as refusal:
        await open_data_folder(path)
    assert str(path) in str(refusal.value)
    assert contents(path) == before


async def test_a_new_folder_is_private_whatever_its_name(tmp_path):
    path = tmp_path / "new" / "a b?c#d%20é"
    await (await open_data_folder(path)).close()
    assert path.stat().st_mode & 0o777 == 0o700
    assert [(file.name, file.stat().st_mode & 0o777) for file in path.iterdir()] == [(FILE_NAME, 0o600)]


async def test_a_folder_from_a_newer_version_is_refused_untouched(file):
    execute(file, "PRAGMA user_version = 99")
    await assert_refused_untouched(file.parent, "version 99, from a newer Foopipes")


async def test_the_log_that_a_newer_version_left_in_a_crash_is_untouched_too(file, tmp_path_factory):
    crashed = tmp_path_factory.mktemp("crashed")
    with closing(sqlite3.connect(file)) as connection:
        connection.execute("PRAGMA user_version = 99")
        for name, content in contents(file.parent).items():
            (crashed / name).write_bytes(content)
    assert (crashed / f"{FILE_NAME}-wal").stat().st_size
    await assert_refused_untouched(crashed, "newer Foopipes")


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda content: b"not a database" * 100, id="overwritten"),
        pytest.param(lambda content: b"", id="emptied"),
        pytest.param(lambda content: b"\n", id="one byte"),
        pytest.param(lambda content: content[: len(content) // 2], id="cut short"),
        pytest.param(lambda content: content[:8192] + b"\xff" * 4096 + content[12288:], id="one bad page"),
    ],
)
async def test_a_damaged_file_is_refused_untouched(file, damage):
    file.write_bytes(damage(file.read_bytes()))
    await assert_refused_untouched(file.parent, "is damaged")


async def test_damage_that_is_found_later_fails_the_call_and_is_reported(file, monkeypatch):
    monkeypatch.setattr(schema, "CHECKED_BYTES", 0)
    content = file.read_bytes()
    file.write_bytes(content[: -5 * 4096] + b"\xff" * 5 * 4096)
    folder = await open_data_folder(file.parent)
    with pytest.raises(FoopipesError, match="is damaged"):
        await folder.documents("state").get(Address("a"))
    assert "is damaged" in folder.problem
    await folder.close()


async def test_another_programs_database_is_refused_untouched(tmp_path):
    execute(tmp_path / FILE_NAME, "CREATE TABLE theirs (x)")
    await assert_refused_untouched(tmp_path, "another program's")


async def test_a_file_in_place_of_the_folder_is_refused(file):
    with pytest.raises(FoopipesError, match="cannot open"):
        await open_data_folder(file)


async def test_a_folder_that_is_open_cannot_be_opened_again(folder):
    with pytest.raises(FoopipesError, match="locked"):
        await open_data_folder(folder.path)


async def test_an_older_file_gets_the_migrations_that_it_lacks_once(file, monkeypatch):
    later = "UPDATE documents SET key = CAST(key || '!' AS BLOB);"
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, later])
    for _ in range(2):
        folder = await open_data_folder(file.parent)
        assert [key async for key in folder.documents("state").keys("", "")] == ["a!"]
        await folder.close()


async def test_a_migration_that_fails_changes_nothing(file, monkeypatch):
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, "DELETE FROM documents; DELETE FROM nowhere;"])
    await assert_refused_untouched(file.parent, "nowhere")


async def test_a_first_start_that_crashed_is_not_taken_for_an_emptied_file(tmp_path):
    (tmp_path / f".{FILE_NAME}").touch()
    await (await open_data_folder(tmp_path)).close()
    assert list(contents(tmp_path)) == [FILE_NAME]
