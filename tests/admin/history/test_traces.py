import json
import os

import pytest

from foopipes.admin.history.kept import Retention
from foopipes.admin.history.ledger import KEPT_RUNS
from foopipes.api import Block
from foopipes.core import clock
from foopipes.core.ids import new_id
from tests.support.postgres import postgres_url  # noqa: F401
from tests.support.rabbitmq import rabbitmq  # noqa: F401
from tests.support.waiting import eventually, wait_until

SHOP = """
pipelines:
  - id: intake
    when: [{ queue: order }]
    correlate: "#{id}"
    to: [{ publish: bill }, { publish: ship, defer: 10ms }, { publish: ask, defer: 1d }]
  - { id: billing, when: [{ queue: bill }], do: [{ assert: obj.total > 0 }] }
  - { id: shipping, when: [{ queue: ship }], to: [log] }
  - { id: survey, when: [{ queue: ask }], to: [log] }
  - { id: alarm, when: [{ queue: pipeline.failed }], to: [{ file: failed, append: true }] }
"""
PLAIN = (
    'pipelines: [{ id: main, when: [{ queue: in }], correlate: "#{id?}", do: [{ assert: "not obj.get(\'bad\')" }] }]'
)


@pytest.fixture
def services(request):
    kind = request.param
    if kind == "embedded":
        return ""
    url = request.getfixturevalue("rabbitmq").url if kind == "rabbitmq" else request.getfixturevalue("postgres_url")
    exchange = f"exchange: x{new_id()}" * (kind == "rabbitmq")
    return f'services: {{ queue: {{ type: {kind}, url: "{url}", group: g{new_id()}, {exchange} }} }}\n'


async def traced(api, key, count):
    async def finished():
        trace = await api.get("traces", key=key)
        return trace if len([run for run in trace["runs"] if run["finishedAt"]]) == count else None

    return await eventually(finished)


@pytest.mark.parametrize("services", ["embedded", "rabbitmq", "postgres"], indirect=True)
async def test_a_key_follows_publish_defer_failure_and_replay(serve, project, services):
    async with serve(services + SHOP) as api:
        await api.inside.publish("order", {"id": 4711, "total": 0}, {"id": 47, "total": 1})
        trace = await traced(api, "4711", 4)
        runs = {run["pipeline"]: run for run in trace["runs"]}
        names = {run["id"]: name for name, run in runs.items()}
        parents = {name: names.get(run["parentRunId"]) for name, run in runs.items()}
        assert parents == {"intake": None, "billing": "intake", "shipping": "intake", "alarm": "billing"}
        assert {(run["traceId"], *run["correlation"]) for run in trace["runs"]} == {(runs["intake"]["traceId"], "4711")}
        assert [(each["pipeline"], each["state"]) for each in trace["messages"]] == [("survey", "deferred")]
        [letter], [told] = trace["letters"], project.lines("failed")
        assert letter["waits"]
        assert [letter["id"]] == runs["billing"]["deadLetters"] == told["deadLetters"]

        await api.ok("POST", f"dead-letters/{letter['id']}/replay", {"data": {"total": 1}})
        trace = await traced(api, "4711", 5)
        replay = trace["runs"][-1]
        assert (replay["status"], replay["parentRunId"]) == ("completed", runs["billing"]["id"])
        assert not trace["letters"][0]["waits"]
        for name in (replay["id"], replay["id"][-8:], replay["traceId"]):
            assert len((await api.get("traces", key=name))["runs"]) == 5


async def test_an_items_key_leads_to_its_own_runs_and_letters_only(serve):
    config = """
    pipelines:
      - id: split
        when: [{ queue: in }]
        continueOnError: true
        do: [{ select: "[*]" }, { correlate: "#{id}" }, { assert: obj.ok }]
        to: [{ publish: one }]
      - { id: each, when: [{ queue: one }], to: [log] }
    """
    async with serve(config) as api:
        await api.settle("in", [{"id": id_, "ok": id_ < 3} for id_ in (1, 2, 3, 4)])
        traces = [await api.get("traces", key=key) for key in "13"]
    found = [([run["pipeline"] for run in trace["runs"]], len(trace["letters"])) for trace in traces]
    assert found == [(["split", "each"], 0), (["split"], 1)]


async def test_a_batch_has_the_keys_of_its_messages_and_tells_of_those_that_wait(serve):
    config = """
    pipelines:
      - { id: first, when: [{ queue: in }], correlate: "#{id}", to: [{ publish: row }] }
      - { id: bulk, when: [{ queue: row }], batch: { size: 2, wait: 1h }, to: [log] }
    """

    async def states():
        return [each["state"] for each in (await api.get("traces", key="1"))["messages"]]

    async def is_gathering():
        return await states() == ["gathering"]

    async with serve(config) as api:
        await api.inside.publish("in", {"id": 1})
        await eventually(is_gathering)
        await api.inside.publish("in", {"id": 2})
        assert (await traced(api, "1", 2))["runs"][-1]["correlation"] == ["1", "2"]
        assert await states() == []


async def test_keyed_and_failed_runs_outlast_the_recent_history_and_others_do_not(serve):
    async with serve(PLAIN) as api:
        await api.settle("in", {"id": "å-1"}, {"bad": True}, {})
        keyed, failed, plain = sorted(api.inside.records, key=lambda run: (not run.keys, not run.error))
        await api.settle("in", *[{"bad": True}] * (KEPT_RUNS + 1))
    async with serve() as api:
        found = [(await api.get("traces", key=key))["runs"] for key in ("å-1", failed.id, plain.id)]
        assert [[run["id"] for run in runs] for runs in found] == [[keyed.id], [failed.id], []]


async def test_a_key_that_cannot_be_read_is_a_warning(project):
    [record] = (await project.settle(PLAIN, {"id": {"a": 1}})).records
    assert (record.status, record.reports["warning"][0]["code"]) == ("completed", "NoCorrelation")


@pytest.mark.parametrize("services", ["embedded", "postgres"], indirect=True)
async def test_the_oldest_blocks_go_by_age_and_by_size(project, services):
    blocks = [Block(time, [time, 99], os.urandom(500_000)) for time in range(20)]

    async def kept():
        return [time for time in range(20) if await archive.find([time], 1) == [blocks[time].content]]

    async with project.inside(services + PLAIN, mode="command") as inside:
        await inside.publish("in", {})
        archive = (inside.control.shared_backend or inside.engine.host.data).kept_runs
        await archive.add(blocks)
        assert await archive.find([99], 2) == [blocks[19].content, blocks[18].content]
        await archive.trim(7, 10**9)
        assert await kept() == [*range(7, 20)]
        await archive.trim(0, 3 * blocks[0].size)
        assert await kept() == [17, 18, 19]


async def test_the_daemon_forgets_what_is_past_its_retention(project):
    async def is_forgotten():
        return not await inside.engine.host.data.kept_runs.find([1], 1)

    async with project.inside(PLAIN, retention=Retention(60)) as inside:
        await inside.engine.host.data.kept_runs.add([Block(clock.now() - 61, [1], b"\1")])
        await eventually(is_forgotten)


@pytest.mark.slow
def test_the_command_prints_the_tree_with_or_without_a_daemon(project):
    project.config(SHOP)
    daemon = project.start()
    project.publish("order", {"id": 4711, "total": 0})
    wait_until(lambda: project.cli("trace", "4711", code=None).stdout.count("completed") == 3)
    live = project.cli("trace", "4711").stdout
    daemon.stop()
    assert project.cli("trace", "4711").stdout == live
    for words in ("billing  failed", "waits for a replay", "message on ask is deferred until", "└─"):
        assert words in live
    assert json.loads(project.cli("trace", "4711", "--json").stdout)[0]["pipeline"] == "intake"
    assert "no run is known" in project.cli("trace", "47", code=1).stderr


@pytest.mark.parametrize("first", ['correlate: "#{[*].id}"', ""])
async def test_an_item_that_is_one_of_its_runs_keys_sheds_the_others(serve, first):
    config = """
    pipelines:
      - { id: first, when: [{ queue: in }], to: [{ publish: list }], FIRST }
      - id: split
        when: [{ queue: list }]
        continueOnError: true
        do: [{ select: "[*]" }, { correlate: "#{id}" }, { assert: obj.id != 2 }]
        to: [{ publish: one }]
      - { id: each, when: [{ queue: one }], do: [{ assert: obj.id != 3 }] }
    """
    async with serve(config.replace("FIRST", first)) as api:
        await api.settle("in", [{"id": id_} for id_ in (1, 2, 3)])
        traces = [await api.get("traces", key=key) for key in "123"]
    ends = [[run["status"] for run in trace["runs"] if run["pipeline"] == "each"] for trace in traces]
    assert (ends, [len(trace["letters"]) for trace in traces]) == ([["completed"], [], ["failed"]], [0, 1, 1])


async def test_a_replay_that_waits_is_told_from_a_drop(serve):
    async with serve(PLAIN) as api:
        await api.settle("in", {"id": 1, "bad": True}, {"id": 2, "bad": True})
        await api.ok("POST", "pipelines/main/pause")
        await api.ok("POST", "dead-letters:replay", {"ql": "data.id==1"})
        await api.ok("POST", "dead-letters:drop", {"all": True})
        replayed, dropped = [await api.get("traces", key=key) for key in "12"]
        assert (replayed["letters"][0]["replayed"], replayed["messages"][0]["state"]) == (True, "paused")
        assert (dropped["letters"][0]["replayed"], dropped["messages"]) == (False, [])
        await api.ok("POST", "pipelines/main/resume")
        assert (await traced(api, "1", 2))["messages"] == []
