import shutil

import pytest

from foopipes.api import Address, UnavailableError
from foopipes.backends.sqlite.folder import FILE_NAME, open_data_folder
from tests.support.waiting import wait_until

CONFIG = """
    services: { hook: { type: httplistener, path: in } }
    pipelines: [{ when: [hook, { queue: in }], to: [{ file: out, append: true }] }]
"""


def made_again(folder):
    shutil.rmtree(folder)
    folder.mkdir()


def replaced(folder):
    shutil.copy(folder / FILE_NAME, folder / "copy")
    (folder / "copy").replace(folder / FILE_NAME)


@pytest.mark.slow
@pytest.mark.parametrize(
    "harm",
    [
        made_again,
        shutil.rmtree,
        replaced,
        pytest.param(lambda folder: (folder / f"{FILE_NAME}-wal").unlink(), id="log removed"),
        pytest.param(lambda folder: (folder / FILE_NAME).write_bytes(b""), id="emptied"),
    ],
)
def test_a_daemon_whose_database_is_gone_accepts_nothing(project, harm):
    project.config(CONFIG)
    daemon = project.start()
    assert daemon.hook("in", {}).status == 202
    wait_until(lambda: project.lines("out"))
    harm(project.path / ".foopipes")
    answers = daemon.hook("in", {}), daemon.api("POST", "topics/in", {}), daemon.get("/readyz")
    assert [answer.status for answer in answers] == [503] * 3
    assert "removed or replaced" in daemon.log
    assert daemon.stop() == 0


def test_such_a_daemon_leaves_the_new_folder_to_its_owner(project):
    project.config(CONFIG)
    old = project.start()
    made_again(project.path / ".foopipes")
    assert old.get("/readyz").status == 503
    new = project.start()
    old.stop()
    assert new.hook("in", {}).status == 202
    assert (project.path / ".foopipes/admin.json").exists()


async def test_a_folder_that_is_moved_back_works_again(tmp_path):
    folder = await open_data_folder(tmp_path / "data")
    documents = folder.documents("state")
    folder.path.rename(tmp_path / "away")
    with pytest.raises(UnavailableError, match="removed or replaced"):
        await documents.put(Address("refused"), 1)
    (tmp_path / "away").rename(folder.path)
    await documents.put(Address("kept"), 1)
    assert ([key async for key in documents.keys("", "")], folder.problem) == (["kept"], None)
    await folder.close()
