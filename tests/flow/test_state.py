"""Cursors, counters and the locks that keep them exact."""

import asyncio
import random

import pytest

from foopipes.api import MISSING, Address
from foopipes.flow.guards import plan_guards
from tests.support.held import HELD, Held
from tests.support.waiting import eventually, wait_until

# Lets the other runs in, between a read and its write.
PAUSE = "{ throttle: 100000/s }, { script: 'return [x for x in [obj]][0]' }"


def add_one(key):
    return f"{{ set: n, value: '#{{state:{key}|int:-0}}' }}, {PAUSE}, {{ script: 'obj.n += 1; return obj' }}, " + (
        f"{{ set: 'state:{key}', value: '#{{n}}' }}"
    )


def pipelines(*entries, head=""):
    return f"{head}\npipelines:\n" + "".join(f"  - {{ {entry} }}\n" for entry in entries)


async def stored(inside, *keys, index="", store="state"):
    return [await inside.engine.project.services[store].service.get(Address(key, index)) for key in keys]


async def outcome(project, config, messages, *keys, **where):
    async with project.inside(config) as inside:
        await asyncio.gather(*(inside.publish(topic, *bodies) for topic, bodies in messages.items()))
        await inside.idle()
        assert [letter.error for letter in await inside.dead()] == []
        return await stored(inside, *keys, **where)


async def test_a_cursor_stays_as_it_was_until_its_run_has_delivered(project):
    steps = "{ select: '$[*]' }, { where: $, gt: '#{state:since}' }, { set: 'state:since', value: '#{$}', keep: max }"
    assert (await project.flow(steps, [3, 2, 1], [5, 4, 3], [5])).outputs == [3, 2, 1, 5, 4]


async def test_a_slow_run_cannot_move_a_cursor_backwards(project):
    held = Held(project)
    steps = "{ set: 'state:at.#{k}', value: '#{n}', keep: max }, { held: '#{n}' }"
    async with project.inside(pipelines(f"when: [{{ queue: in }}], do: [{steps}]", head=HELD)) as inside:
        await inside.publish("in", {"k": "a", "n": 1}, {"k": "a", "n": 2})
        await held.reached(1, 2)
        held.release(2)
        await eventually(lambda: inside.records)
        held.release(1)
        await inside.idle()
        assert await stored(inside, "at.a") == [2]


async def test_keep_compares_with_what_its_run_has_set_without_it(project):
    steps = "{ set: 'state:a', value: 5 }, { set: 'state:a', value: '#{$}', keep: max }"
    config = pipelines(f"when: [{{ queue: in }}], do: [{steps}]")
    assert await outcome(project, config, {"in": [9]}, "a") == [9]
    assert await outcome(project, config, {"in": [1]}, "a") == [5]


@pytest.mark.parametrize("section", ["do", "then", "finally"])
@pytest.mark.parametrize("store", ["sqlite", "file, path: state"])
async def test_no_update_is_lost_between_runs_or_pipelines(project, section, store):
    config = pipelines(
        f"when: [{{ queue: one }}], {section}: [{add_one('count.#{k}')}]",
        f"when: [{{ queue: two }}], do: [{add_one('count.a')}]",
        head=f"services: {{ state: {{ type: {store} }} }}",
    )
    messages = {"one": [{"k": k} for k in "ab" * 30], "two": [{}] * 20}
    assert await outcome(project, config, messages, "count.a", "count.b") == [50, 30]


async def test_a_document_that_is_loaded_and_stored_loses_no_update(project):
    load = "{ load: state, index: totals, key: '#{k}', optional: true, into: old }"
    add = '{ script: \'return {"id": obj.k, "sum": (obj.old or {}).get("sum", 0) + obj.n}\' }'
    store = "{ store: state, index: totals, key: '#{id}' }"
    config = pipelines(f"when: [{{ queue: in }}], do: [{load}, {PAUSE}, {add}], to: [{store}]")
    messages = {"in": [{"k": "ab"[n % 2], "n": n} for n in range(100)]}
    found = await outcome(project, config, messages, "a", "b", index="totals")
    assert found == [{"id": "a", "sum": 2450}, {"id": "b", "sum": 2500}]


async def test_different_keys_run_side_by_side_and_one_key_in_turn(project):
    held = Held(project)
    steps = "{ set: n, value: '#{state:c.#{k}}' }, { held: '#{id}' }, { set: 'state:c.#{k}', value: '#{id}' }"
    async with project.inside(pipelines(f"when: [{{ queue: in }}], do: [{steps}]", head=HELD)) as inside:
        await inside.publish("in", {"k": "a", "id": 1}, {"k": "a", "id": 2}, {"k": "b", "id": 3})
        await held.reached(1, 3)
        assert held.arrivals == [1, 3]
        held.release(1, 2, 3)
        await inside.idle()
        assert await stored(inside, "c.a", "c.b") == [2, 3]


SEVERAL = {
    "two keys": f"{add_one('c.#{ks[0]}')}, {add_one('c.#{ks[1]}')}",
    "a fan-out": f"{{ select: 'ks[*]' }}, {{ select, k: '#{{$}}' }}, {add_one('c.#{k}')}",
    "one text for two keys": ", ".join(f"{{ set: k, value: '#{{ks[{n}]}}' }}, {add_one('c.#{k}')}" for n in (0, 1)),
    "calls": "{ select: 'ks[*]' }, { select, k: '#{$}' }, { pipeline: one }",
    "bound calls": "{ select: 'ks[*]' }, { select, k: '#{$}', p: one }, { pipeline: '#{p}' }",
    "a call and an await": "{ set: k, value: '#{ks[0]}' }, { pipeline: one }, "
    "{ set: k, value: '#{ks[1]}' }, { publish: one, await: true }",
    "awaits side by side": f"{add_one('c.other')}, {{ select: 'ks[*]' , parallel: 2 }}, {{ select, k: '#{{$}}' }}, "
    "{ publish: one, await: true }",
    "a deferred await": f"{add_one('c.other')}, {{ select: 'ks[*]' }}, {{ select, k: '#{{$}}' }}, "
    "{ publish: one, await: true, defer: 5ms }",
    "foreach": f"{{ foreach: 'ks[*]', onProcess: [{{ select, k: '#{{$}}', success: true }}, {add_one('c.#{k}')}] }}",
}


@pytest.mark.parametrize("semaphore", ["", "semaphore: 1,"])
@pytest.mark.parametrize("steps", SEVERAL.values(), ids=SEVERAL)
async def test_runs_that_need_several_keys_neither_deadlock_nor_run_again(project, steps, semaphore):
    chance = random.Random(1)
    pairs = [[chance.choice("abc"), chance.choice("abc")] for _ in range(30)]
    singles = [chance.choice("abc") for _ in range(150)]
    config = pipelines(
        f"id: several, semaphore: 8, when: [{{ queue: in }}], do: [{steps}]",
        f"id: one, {semaphore} when: [{{ queue: one }}], do: [{add_one('c.#{k}')}]",
    )
    messages = {"in": [{"ks": pair} for pair in pairs], "one": [{"k": k} for k in singles]}
    every = [*singles, *(k for pair in pairs for k in pair)]
    assert await outcome(project, config, messages, "c.a", "c.b", "c.c") == [every.count(k) for k in "abc"]


@pytest.mark.parametrize(
    ("steps", "locks"),
    [
        ("{ log: '#{state:a}' }, { set: 'state:b', value: 1 }", None),
        ("{ log: '#{state:a.#{k}}' }, { set: 'state:b.#{k}', value: 1 }", None),
        ("{ load: state, index: a, key: '#{k}' }, { store: state, index: b, key: '#{k}' }", None),
        ("{ load: state, index: a, key: '#{k}' }, { store: state, index: a }", None),
        ("{ load: state, index: a, key: '#{k}' }, { delete: state, index: '#{i}', key: '#{k}' }", "one key"),
        ("{ select: '$[*]' }, { log: '#{state:a}' }, { set: 'state:a', value: 1 }", "one key"),
        ("{ httpget: 'http://a/' }, { log: '#{state:a.#{k}}' }, { set: 'state:a.#{k}', value: 1 }", "one key"),
        ("{ script: 'yield 1' }, { log: '#{state:a.#{k}}' }, { set: 'state:a.#{k}', value: 1 }", "families"),
        ("{ log: '#{state:a} #{state:b}' }, { set: 'state:#{k}', value: 1 }", "families"),
    ],
)
def test_only_what_is_read_and_written_is_locked(project, steps, locks):
    guard = plan_guards(project.load(pipelines(f"id: main, do: [{steps}]")))["main"]
    assert ("families" if guard.up_front else "one key" if guard.families else None) == locks


def test_pipelines_that_lock_the_same_keys_are_one_group(project):
    keys = {"a": "x.1", "b": "y", "c": "x.#{k}", "d": "x.2"}
    config = pipelines(*(f"id: {id_}, do: [{add_one(key)}]" for id_, key in keys.items()), "id: e, do: [log]")
    groups = {id_: guard.group for id_, guard in plan_guards(project.load(config)).items()}
    assert groups == {"a": "a", "b": "b", "c": "a", "d": "a", "e": None}


async def test_a_run_with_a_lock_awaits_a_paused_pipeline_until_it_is_resumed(project):
    config = pipelines(
        f"when: [{{ queue: in }}], do: [{add_one('c')}, {{ publish: one, await: true }}]",
        f"id: one, when: [{{ queue: one }}], do: [{add_one('c')}]",
    )
    async with project.inside(config) as inside:
        inside.control.pause("one", True)
        await inside.publish("one", {}, {})
        await inside.publish("in", {})
        await eventually(lambda: inside.engine.router.replies.awaited["one"])
        inside.control.pause("one", False)
        await inside.idle()
        assert (await stored(inside, "c"), await inside.dead()) == ([4], [])


async def test_a_failed_run_gives_its_lock_back_and_saves_nothing(project):
    config = pipelines(f"when: [{{ queue: in }}], do: [{add_one('c.#{k}')}, {{ assert: obj.ok }}]")
    async with project.inside(config) as inside:
        await inside.publish("in", *({"k": k, "ok": n % 3 and k == "a"} for n, k in enumerate("ab" * 15)))
        await inside.idle()
        assert await stored(inside, "c.a", "c.b") == [10, MISSING]


@pytest.mark.slow
@pytest.mark.parametrize(
    "more",
    [
        "",
        ", then: [{ file: then.jsonl, append: true }]",
        "}\n  - { when: [{ queue: pipeline.completed }], do: [{ where: id }]",
    ],
    ids=["alone", "with then", "announced"],
)
def test_a_counter_is_exact_through_kills(project, more):
    steps = f"{{ dedupe: '#{{id}}' }}, {add_one('c.#{k}')}"
    totals = "id: totals, do: [{ select, a: '#{state:c.a}', b: '#{state:c.b}' }]"
    project.config(pipelines(totals, f"id: count, when: [{{ queue: in }}], do: [{steps}] {more}"))
    project.publish("in", *({"id": n, "k": "ab"[n % 2]} for n in range(1500)))
    for _ in range(2):
        daemon = project.start()
        wait_until(lambda daemon=daemon: daemon.api("GET", "stats").json["pipelines"][1]["runs"].get("completed"))
        daemon.kill()
    project.run_until_idle()
    assert project.cli("invoke", "totals").stdout.replace(" ", "").strip() == '{"a":750,"b":750}'
    if "then" in more:
        assert {line["id"] for line in project.lines("then.jsonl")} == set(range(1500))


@pytest.mark.slow
def test_a_crash_in_then_does_not_repeat_what_was_committed(project):
    crash = '{ script: \'os.path.exists("once") or (open("once", "w"), os._exit(9)); return obj\', imports: os }'
    out = "{ file: out.jsonl, append: true }"
    then = f"{crash}, {{ select, n: '#{{state:c}}', r: '#{{run:r}}' }}, {out}"
    project.config(
        pipelines(f"when: [{{ queue: in }}], do: [{add_one('c')}, {{ set: 'run:r', value: 7 }}], then: [{then}]")
    )
    project.publish("in", {})
    project.run_until_idle(code=9)
    project.run_until_idle()
    assert project.lines("out.jsonl") == [{"n": 1, "r": 7}]
