import asyncio
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from foopipes.api import MISSING, Address, Host
from foopipes.connectors.file import FileService
from foopipes.testing.store_contract import StoreContract

PIECES = [".", "..", "/", "\\", "%", "2F", "25", "2E", "~", "%~key", "%~folder", "\0", "\n", "a", "å" * 130, "k" * 5000]
names = st.lists(st.sampled_from(PIECES), min_size=1, max_size=3).map("".join) | st.text(min_size=1)


class TestFileStore(StoreContract):
    @pytest.fixture
    def make_service(self):
        return lambda: FileService(path="docs")


async def keys(store, index="", data_type=""):
    return sorted([key async for key in store.keys(index, data_type)])


@settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sets(names, min_size=1, max_size=6), names, names)
async def test_any_address_round_trips_inside_the_folder(host, written, index, data_type):
    with tempfile.TemporaryDirectory() as folder:
        store = FileService(path="a/b/docs").named("docs")
        await store.open(Host(Path(folder), host.data, None))
        await asyncio.gather(*(store.put(Address(key, index, data_type), [key]) for key in written))
        assert await keys(store, index, data_type) == sorted(written)
        assert [await store.get(Address(key, index, data_type)) for key in written] == [[key] for key in written]
        assert all(path.parents[2] == Path(folder, "a/b/docs") for path in Path(folder).rglob("*") if path.is_file())
        await asyncio.gather(*(store.delete(Address(key, index, data_type)) for key in written))
        assert not any(path.is_file() for path in Path(folder).rglob("*"))


async def test_a_document_is_a_plain_file(tmp_path, files):
    await asyncio.gather(files.put(Address("7", "jobs", "job"), {"a": 1}), files.put(Address("a/å.png"), b"\xff"))
    assert (tmp_path / "jobs/job/7").read_bytes() == b'{"a":1}'
    assert (tmp_path / "a%2Få.png").read_bytes() == await files.get(Address("a/å.png")) == b"\xff"


async def test_files_that_others_put_there_are_documents_unless_hidden(tmp_path, files):
    for name in ("100%.json", "a%20b", "10:30", ".draft.tmp"):
        (tmp_path / name).write_text("\ufeff[1]\r\n")
    found = {key: await files.get(Address(key)) for key in await keys(files)}
    assert found == {"100%.json": [1], "a%20b": [1], "10:30": [1]}


@pytest.mark.parametrize("order", [1, -1])
async def test_a_key_and_a_folder_may_have_the_same_name(files, order):
    addresses = [Address("a"), Address("b", "a"), Address("c", "a", "b")][::order]
    await asyncio.gather(*(files.put(address, address.key) for address in addresses))
    assert [await keys(files), await keys(files, "a"), await keys(files, "a", "b")] == [["a"], ["b"], ["c"]]
    await files.delete(Address("a"))
    assert [await files.get(address) for address in addresses][::order] == [MISSING, "b", "c"]


async def test_a_listing_has_a_key_that_is_written_again_behind_it(files):
    async def put_again():
        await files.put(Address("a"), 2)

    first = files.put(Address("warm"), 0)
    await asyncio.sleep(0)  # the rest now gather in one batch
    _, _, listed, _ = await asyncio.gather(first, files.put(Address("a"), 1), keys(files), put_again())
    assert listed == ["a", "warm"]
