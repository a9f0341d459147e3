import sys
from unittest.mock import AsyncMock

import pytest

from foopipes.admin.history import recorder
from foopipes.admin.history.ledger import KEPT_RUNS, REPORT_BYTES, Ledger, encode_records
from foopipes.admin.history.records import weight_of_reports
from foopipes.admin.history.shelves import Shelves, shelf_name
from foopipes.core.errors import UnavailableError
from foopipes.core.message import Failure
from foopipes.core.record import RunRecord, StepInfo, Tally
from foopipes.core.secrets import Secrets
from tests.support.waiting import eventually, wait_until

CONFIG = "pipelines: [{ id: main, when: [{ queue: in }], do: [{ assert: obj }] }]"
STEPS = tuple(StepInfo("main", f"do.{n}", "log", f"foopipes.yml:{n}:1", str(n)) for n in range(10))


def record(number, *, failed=False):
    made = RunRecord(str(number), "main", "in", "failed" if failed else "completed", number + 1.0)
    made.finished_at, made.error = number + 2.0, Failure("no", "TaskError") if failed else None
    made.tallies.append(Tally(STEPS, [1, 1, 0, 0, 0.5] * len(STEPS)))
    return made


@pytest.fixture
async def shelves(project):
    async with project.inside("pipelines: []", mode="command") as inside:
        yield Shelves(inside.engine.host.data)


def new_ledger(shelves):
    return Ledger(shelves, shelf_name("main"), Secrets())


async def reopened(shelves):
    await (again := new_ledger(shelves)).load()
    return again


@pytest.mark.parametrize("unloads", [False, True])
@pytest.mark.parametrize("between_saves", [97, 3000])
async def test_the_last_runs_and_the_last_failed_ones_are_kept_in_bounded_room(shelves, between_saves, unloads):
    kept = new_ledger(shelves)
    for number in range(12_000):
        kept.add(record(number, failed=number < 1500))
        if not number % between_saves:
            await kept.save()
        if unloads and not number % 211:
            kept.unload()
    await kept.load()
    in_memory = [one.id for one in kept.records]
    await kept.save()
    records = (await reopened(shelves)).records
    assert in_memory == [one.id for one in records]
    assert [int(one.id) for one in records] == [*range(500, 1500), *range(11_000, 12_000)]
    assert repr(records[-1].to_json()) == repr(record(11_999).to_json())
    assert b"".join(await shelves.read(kept.name)).count(b"\n") < 6 * KEPT_RUNS
    assert (kept.totals.runs.total(), kept.totals.steps["main", "9"]) == (12_000, [12_000] * 2 + [0, 0, 6000])


async def test_an_old_file_is_imported_without_the_line_that_a_kill_tore(shelves, project):
    lines = encode_records([record(0), record(1)], Secrets())
    file = project.write(f".foopipes/history/{shelf_name('main')}.v1.jsonl", lines[:-20])
    await shelves.import_files()
    (kept := new_ledger(shelves)).add(record(2))
    await kept.save()
    assert [one.id for one in (await reopened(shelves)).records] == ["0", "2"]
    assert not file.parent.exists()


def test_reports_are_bounded_and_the_newest_run_keeps_all_of_its_own():
    kept = new_ledger(None)
    for number in range(200):
        noisy = record(number)
        for _ in range(1000):
            noisy.report("warning", None, "x" * 100, None)
        kept.add(noisy)
    assert sum(map(weight_of_reports, kept.records)) < 1.1 * REPORT_BYTES
    assert (len(kept.recent[-1].reports["warning"]), kept.recent[0].omitted_reports) == (1000, 999)


async def test_recording_a_run_takes_a_few_calls_however_many_steps_it_has(serve):
    records, calls = [record(number) for number in range(5000)], []
    async with serve(CONFIG) as api:
        [observer] = [one for one in api.engine.environment.observers if isinstance(one, recorder.History)]
        sys.setprofile(lambda _frame, event, _: calls.append(event) if event.endswith("call") else None)
        for one in records:
            observer.started(one)
            observer.finished(one)
        sys.setprofile(None)
    assert len(calls) / len(records) < 12


async def test_an_idle_daemon_writes_nothing(serve, monkeypatch):
    writes = []
    monkeypatch.setattr(recorder, "SAVE_SECONDS", 0)
    monkeypatch.setattr(Shelves, "write", AsyncMock(side_effect=lambda *arguments, **_: writes.append(arguments)))
    async with serve(CONFIG) as api:
        await api.settle("in", True)
        await eventually(lambda: writes)
        for path in ("runs", "stats") * 10:
            await api.get(path)
    assert len(writes) == 1


@pytest.mark.slow
def test_a_failed_run_outlasts_a_kill(project):
    project.config(CONFIG)
    daemon = project.start()
    daemon.api("POST", "topics/in", False)
    wait_until(lambda: b"history:recent" in (project.path / ".foopipes/foopipes.db-wal").read_bytes())
    [before] = daemon.api("GET", "runs").json["items"]
    daemon.kill()
    assert project.start().api("GET", "runs").json["items"] == [before]


async def test_only_the_latest_removed_pipelines_keep_their_history(serve, project, monkeypatch):
    monkeypatch.setattr(recorder, "KEPT_REMOVED_PIPELINES", 2)
    for name in "abcde":
        async with serve(CONFIG.replace("main", name)) as api:
            await api.settle("in", True)
    async with serve() as api:
        assert [run["pipeline"] for run in await api.items("runs")] == ["e", "d", "c"]


async def test_a_history_that_cannot_be_written_stops_no_run(serve, project, monkeypatch, caplog):
    monkeypatch.setattr(recorder, "SAVE_SECONDS", 0)
    async with serve(CONFIG) as api:
        with monkeypatch.context() as broken:
            broken.setattr(Shelves, "write", AsyncMock(side_effect=UnavailableError("the disk is full")))
            await api.settle("in", True)
            await eventually(lambda: "cannot be written" in caplog.text)
        await api.settle("in", True)
    async with serve() as api:
        assert len(await api.items("runs")) == 2
