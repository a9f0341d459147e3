"""Which write stays, when runs overlap or a write is tried again."""

import asyncio
import json
import threading

import pytest

from foopipes.api import MISSING, Address, Item, TaskError
from foopipes.backends.sqlite import Sqlite
from foopipes.flow import write_order
from tests.flow.test_state import pipelines, stored
from tests.support.held import HELD, Held
from tests.support.waiting import eventually
from tests.support.web import Reply, web  # noqa: F401


async def finishing_in_order(project, to, order, read, services=""):
    held = Held(project)
    config = pipelines(f"when: [{{ queue: in }}], do: [{{ held: '#{{v}}' }}], to: [{to}]", head=f"{HELD}\n{services}")
    async with project.inside(config) as inside:
        await inside.publish("in", *({"k": "a", "v": v} for v in sorted(order)))
        await held.reached(*order)
        for count, v in enumerate(order, 1):
            held.release(v)
            await eventually(lambda count=count: len(inside.records) == count)
        return await read(inside)


@pytest.mark.parametrize("order", [(3, 2, 1), (2, 3, 1), (1, 3, 2), (1, 2, 3)])
async def test_the_later_message_wins(project, order):
    async def read(inside):
        return [*await stored(inside, "a", index="docs"), *await stored(inside, "v.a")]

    to = "{ store: state, index: docs, key: '#{k}' }, { file: '#{k}.json' }, { set: 'state:v.#{k}', value: '#{v}' }"
    assert await finishing_in_order(project, to, order, read) == [{"k": "a", "v": 3}, 3]
    assert json.loads((project.path / "a.json").read_text())["v"] == 3


async def test_an_earlier_write_does_not_bring_a_deleted_document_back(project):
    to = "{ delete: state, key: '#{k}', if: obj.v == 2, else: [{ store: state, key: '#{k}' }] }"
    assert await finishing_in_order(project, to, (2, 1), lambda inside: stored(inside, "a")) == [MISSING]


@pytest.mark.parametrize("deleting", [1, 2])
async def test_a_file_and_the_document_that_it_is_in_a_store_are_one_target(project, deleting):
    async def exists(_):
        return (project.path / "docs/a.json").exists()

    to = f"{{ delete: docs, key: a.json, if: obj.v == {deleting}, else: [{{ file: '#{{k}}.json', path: docs }}] }}"
    services = "services: { docs: { type: file, path: docs } }"
    assert await finishing_in_order(project, to, (2, 1), exists, services) == (deleting == 1)


@pytest.fixture
def failing_once(monkeypatch):
    """The first write of each document with `flaky` fails, a little later."""
    put, failed = Sqlite.put, []

    def flaky_put(self, address, data, **options):
        if data in failed or not data.get("flaky", data["v"] == "bad"):
            return put(self, address, data, **options)
        failed.append(data)
        loop = asyncio.get_running_loop()
        loop.call_soon((write := loop.create_future()).set_exception, TaskError("no", transient="flaky" in data))
        return write

    monkeypatch.setattr(Sqlite, "put", flaky_put)


async def test_an_earlier_write_stays_if_the_later_one_fails(project, failing_once):
    held = Held(project)
    config = pipelines("when: [{ queue: in }], do: [{ held: '#{v}' }], to: [{ store: state, key: a }]", head=HELD)
    async with project.inside(config) as inside:
        await inside.publish("in", {"v": "good"}, {"v": "bad"})
        await held.reached("good", "bad")
        held.release("bad", "good")
        await inside.idle()
        assert (await stored(inside, "a"), len(await inside.dead())) == ([{"v": "good"}], 1)


@pytest.mark.parametrize("messages", [[[{"v": 1, "flaky": True}, {"v": 2}]], [[{"v": 1, "flaky": True}], [{"v": 2}]]])
async def test_a_retried_write_never_lands_on_a_newer_one(project, failing_once, messages):
    to = "{ store: state, key: a, retryInterval: 20ms }"
    async with project.inside(pipelines(f"when: [{{ queue: in }}], do: [{{ select: '$[*]' }}], to: [{to}]")) as inside:
        await inside.publish("in", *messages)
        await inside.idle()
        assert (await stored(inside, "a"), await inside.dead()) == ([{"v": 2}], [])


async def test_requests_that_change_one_url_arrive_in_item_order_and_others_do_not_wait(project, web):  # noqa: F811
    other_url = threading.Event()
    web.on("/a", lambda _: other_url.wait(30) and Reply(status=503), Reply())
    web.on("/b", lambda _: other_url.set() or Reply())
    to = f"{{ http: '{web.url}/#{{k}}?n=#{{m}}', method: '#{{method}}', body: json, retryInterval: 10ms }}"
    methods = ["put", "patch", "delete", "put"] * 5
    items = [
        *({"k": "a", "m": 0, "n": n, "method": m} for n, m in enumerate(methods)),
        {"k": "b", "m": 0, "method": "put"},
    ]
    flow = await project.settle(pipelines(f"when: [{{ queue: in }}], do: [{{ select: '$[*]' }}], to: [{to}]"), items)
    assert flow.dead == []
    assert [request.json["n"] for request in web.requests if request.path == "/a"] == [0, *range(20)]


async def test_what_long_runs_have_written_is_remembered_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(write_order, "MOST_IN_MEMORY", 10)
    order, written = write_order.WriteOrder(tmp_path), []

    def write(run, key):
        def start():
            written.append((run, key))
            (done := asyncio.get_running_loop().create_future()).set_result(None)
            return done

        order.replacement(("state", Address(str(key))), run).attempt(start, Item(None))

    earlier, later = order.enter(), order.enter()
    for key in range(100):
        write(later, key)
    order.leave(later)
    for key in range(102):
        write(earlier, key)
    assert [key for run, key in written if run == earlier] == [100, 101]
    assert list(tmp_path.iterdir()) == []
    order.leave(earlier)
