"""What batches, windows and joins give, on the embedded queue."""

import random
from collections import defaultdict
from datetime import UTC, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foopipes.core import clock
from foopipes.core.item import Item
from foopipes.core.message import Message
from foopipes.runtime.gather import batches
from foopipes.runtime.gather.windows import bounds
from tests.support.waiting import eventually, wait_until

JOIN = "join: { by: { in: '#{id}', paid: '#{order}' }, within: 1h }"
COUNT = "window: { size: 1m, time: '#{at}', compute: { n: count } }"


def gathering(key, more="", id_="main"):
    when, to = "[{ queue: in }, { queue: paid }]", "[{ file: out.jsonl, append: true }]"
    return f"pipelines: [{{ id: {id_}, when: {when}, semaphore: 1, {key}, {more} to: {to} }}]"


def at(minute, second=0, **more):
    return {"at": f"2024-01-02T10:{minute:02}:{second:02}Z", **more}


async def open_groups(inside):
    return sum(backlog.groups for backlog in await inside.control.backlogs())


async def send(inside, topic, data, id_, ago=0):
    await inside.engine.router.publish(Message(id_, topic, Item(data), clock.now() - ago))


async def test_each_key_has_its_own_batches_and_an_unreadable_key_fails_alone(project):
    rows = [{"c": 7, "n": 1}, {"c": "b", "n": 2}, {"n": 3}, {"c": "7", "n": 4}, {"c": 7.0, "n": 5}]
    flow = await project.settle(gathering("batch: { size: 2, wait: 1h, by: '#{c}' }"), *rows)
    assert [[row["n"] for row in batch] for batch in flow.outputs] == [[1, 4], [2], [5]]
    assert [(letter.reason, letter.message.item.data) for letter in flow.dead] == [("failed", {"n": 3})]


async def test_a_batch_runs_before_it_grows_too_large(project, monkeypatch):
    monkeypatch.setattr(batches, "MAX_BATCH_BYTES", 25)
    flow = await project.settle(gathering("batch: { size: 100 }"), *["a" * 8] * 3)
    assert list(map(len, flow.outputs)) == [2, 1]


async def test_a_member_of_a_batch_is_set_aside_alone(project):
    steps = "continueOnError: true, do: [{ select: '$[*]' }, { assert: obj != 2 }, { collect: 10 }],"
    flow = await project.settle(gathering("batch: { size: 3 }", steps), 1, 2, 3)
    assert (flow.outputs, flow.dead[0].message.item.data) == ([[1, 3]], 2)


@pytest.mark.slow
def test_a_replayed_batch_runs_as_it_is_and_a_replayed_message_is_gathered(project):
    project.config(gathering("batch: { by: '#{c}' }", "do: [{ assert: 'False' }],"))
    project.publish("in", {"c": 1}, {"c": 1}, {})
    project.run_until_idle(code=1)
    project.config(gathering("batch: { size: 5 }"))
    project.cli("dead", "replay", "--all")
    project.run_until_idle()
    assert sorted(project.lines("out.jsonl"), key=len) == [[{}], [{"c": 1}, {"c": 1}]]


async def test_every_function_of_a_window(project):
    functions = ("count", "sum", "avg", "min", "max", "first", "last", "distinct", "list")
    compute = ", ".join(f"{name}: {{ {name}: '#{{v}}' }}" for name in functions)
    config = gathering(f"window: {{ size: 1m, time: '#{{at}}', compute: {{ n: count, {compute} }} }}")
    await project.settle(config, at(0, 5, v=0.1), at(0, 1, v="10"), at(0, 3, v=None), at(0, 4, v="x"))
    flow = await project.settle(None, at(0, 2, v=0.2), at(0, 2, v=10), at(5, v=0))
    assert flow.outputs == [
        {"start": "2024-01-02T10:00:00Z", "end": "2024-01-02T10:01:00Z", "n": 5, "count": 4, "sum": 20.3, "avg": 5.075}
        | {"min": 0.1, "max": "10", "first": "10", "last": 0.1, "distinct": 3, "list": [0.1, "10", None, 0.2, 10]}
    ]
    assert flow.error == "sum: cannot take the sum of 'x': it is not a number"


async def test_late_and_future_messages_are_dead_letters_and_move_nothing(project):
    readings = at(0), {"at": "2999-01-01T00:00:00Z"}, at(1, 9), at(0, 59), at(1, 10), at(0, 58), {"at": "soon"}
    flow = await project.settle(gathering(COUNT), *readings)
    assert [window["n"] for window in flow.outputs] == [2]
    assert [letter.reason for letter in flow.dead] == ["future", "late", "failed"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
async def test_windows_agree_with_a_plain_model_across_restarts(project, seed):
    chance, time, latest = random.Random(seed), 1_700_000_000, 0
    project.config(
        gathering("window: { size: 5s, late: 3s, time: '#{t}', by: { k: '#{k}' }, compute: { s: { sum: '#{v}' } } }")
    )
    sums, late, windows = defaultdict(Decimal), 0, []
    for _ in range(3):
        readings = []
        for _ in range(300):
            time += chance.random() < 0.2
            readings.append(
                one := {"t": time - chance.randrange(8), "k": chance.randrange(40), "v": chance.randrange(99) / 10}
            )
            if (start := one["t"] // 5 * 5) + 8 <= latest:
                late += 1
            else:
                sums[start, one["k"]] += Decimal(str(one["v"]))
            latest = max(latest, one["t"])
        windows += (await project.settle(None, *readings)).outputs
    flow = await project.settle(None, {"t": time + 100, "k": 0, "v": 0})
    windows += flow.outputs
    found = [((datetime.fromisoformat(w["start"]).timestamp(), w["k"]), Decimal(str(w["s"]))) for w in windows]
    assert (sorted(found), len(flow.dead)) == (sorted(sums.items()), late)


@given(
    st.integers(1_699_000_000_000, 1_731_000_000_000) | st.integers(1_729_980_000_000, 1_730_000_000_000),
    st.sampled_from([1000, 900_000, 3_600_000, 7_200_000, 21_600_000, 86_400_000, 604_800_000]),
    st.sampled_from([UTC, *map(ZoneInfo, ["Europe/Berlin", "Asia/Kolkata", "America/Santiago"])]),
)
def test_windows_hold_their_times_and_leave_no_gap(time, size, zone):
    start, end = bounds(time, size, zone)
    assert start <= time < end
    assert bounds(start, size, zone) == bounds(end - 1, size, zone) == (start, end)
    assert bounds(end, size, zone)[0] == end


async def test_a_day_follows_its_zone(project):
    config = gathering("window: { size: 1d, zone: Europe/Berlin, time: '#{$}', compute: { n: count } }")
    flow = await project.settle(config, "2024-10-27T00:30:00", "2024-10-27T22:30:00Z", "2024-10-29")
    assert flow.outputs == [{"start": "2024-10-26T22:00:00Z", "end": "2024-10-27T23:00:00Z", "n": 2}]


@pytest.mark.parametrize("window", [COUNT, "window: { size: 1m, compute: { n: count } }"])
async def test_a_backlog_is_read_to_its_end_before_a_deadline_fires(project, window):
    async with project.inside(gathering(window)) as inside:
        inside.control.pause("main", True)
        long_ago = clock.now() // 60 * 60 - 600
        messages = [Message(str(n), "in", Item(at(0)), long_ago) for n in range(10_000)]
        for written in [inside.engine.router.publish(message) for message in messages]:
            await written
        inside.control.pause("main", False)
        await eventually(lambda: project.lines("out.jsonl"))
    assert [window["n"] for window in project.lines("out.jsonl")] == [10_000]


async def test_a_join_after_downtime_pairs_what_it_would_have_paired_live(project):
    async with project.inside(gathering(JOIN)) as inside:
        inside.control.pause("main", True)
        for n in 1, 2:
            await send(inside, "in", {"id": n}, f"order {n}", ago=9000)
        await send(inside, "paid", {"order": 1}, "in time", ago=6000)
        await send(inside, "paid", {"order": 2}, "too late", ago=5000)
    flow = await project.settle(None)
    assert flow.outputs == [
        {"in": {"id": 1}, "paid": {"order": 1}},
        {"in": {"id": 2}, "paid": None},
        {"in": None, "paid": {"order": 2}},
    ]


async def test_a_second_message_waits_for_its_own_partner_and_a_repeated_id_is_dropped(project):
    async with project.inside(gathering(JOIN)) as inside:
        for id_ in "a", "b", "a":
            await send(inside, "in", {"id": 7, "is": id_}, id_)
        await inside.publish("in", {"id": None})
        await send(inside, "paid", {"order": "7"}, "c")
        await inside.idle()
        await send(inside, "paid", {"order": "7"}, "c")
        await inside.idle()
        assert await open_groups(inside) == 1
        await inside.publish("paid", {"order": 7})
        await inside.idle()
        assert await open_groups(inside) == 0
        assert ["null or empty" in letter.error.message for letter in await inside.dead()] == [True]
    assert [pair["in"]["is"] for pair in project.lines("out.jsonl")] == ["a", "b"]


async def test_closed_groups_leave_no_documents_behind(project):
    window = "window: { size: 1s, by: { k: '#{$}' }, compute: { d: { distinct: '#{$}' }, l: { list: '#{$}' } } }"
    async with project.inside(gathering(window)) as inside:
        await inside.publish("in", *range(200))
        await eventually(lambda: len(project.lines("out.jsonl")) == 200)
        keys = [key async for key in inside.engine.host.state.keys("foopipes-gather", "")]
    assert sorted(key[17:] for key in keys) == ["", "ids.0", "ids.1"]


async def test_open_joins_still_pair_after_an_edit(project):
    await project.settle(gathering(JOIN), {"id": 1})
    edited = gathering("join: { by: { paid: '#{order|trim}', in: '#{id}' }, within: 2h }")
    assert (await project.settle(edited, {"order": " 1"}, topic="paid")).outputs == [
        {"in": {"id": 1}, "paid": {"order": " 1"}}
    ]


async def test_a_field_that_is_added_is_null_in_the_windows_that_were_open(project):
    await project.settle(gathering(COUNT), at(0))
    flow = await project.settle(gathering(COUNT.replace("n: count", "n: count, more: count")), at(0), at(1), at(9))
    assert [(window["n"], window["more"]) for window in flow.outputs] == [(2, None), (1, 1)]


async def test_a_window_whose_functions_were_edited_closes_as_it_was(project):
    await project.settle(gathering(COUNT), at(0))
    flow = await project.settle(gathering(COUNT.replace("n: count", "n: { max: '#{at}' }")), at(0, 1), at(9))
    assert [window["n"] for window in flow.outputs] == [1, "2024-01-02T10:00:01Z"]


@pytest.mark.parametrize(
    ("key", "outputs"), [("name: plain", [{"id": 1}, {"id": 2}]), ("batch: {}", [[{"id": 1}, {"id": 2}]])]
)
async def test_gathered_messages_come_again_when_the_kind_changes(project, key, outputs):
    await project.settle(gathering(JOIN), {"id": 1}, {"id": 2})
    assert (await project.settle(gathering(key))).outputs == outputs


async def test_an_open_window_is_a_dead_letter_when_its_key_is_removed(project):
    await project.settle(gathering(COUNT), at(0), at(0))
    flow = await project.settle(gathering("name: plain"))
    assert (flow.outputs, [letter.message.item.data["n"] for letter in flow.dead]) == ([], [2])


@pytest.mark.slow
def test_the_groups_of_a_renamed_pipeline_are_shown_and_can_be_moved(project):
    project.config(gathering(JOIN))
    project.publish("in", {"id": 1})
    project.run_until_idle()
    project.config(gathering(JOIN, id_="renamed"))
    daemon = project.start()
    assert {row["pipeline"]: row["groups"] for row in daemon.api("GET", "queues").json["items"]} == {
        "renamed": 0,
        "main": 1,
    }
    assert b'foopipes_open_groups{pipeline="main"} 1' in daemon.get("/metrics").body
    project.cli("queues", "move", "main", "renamed")
    project.publish("paid", {"order": 1})
    assert wait_until(lambda: project.lines("out.jsonl")) == [{"in": {"id": 1}, "paid": {"order": 1}}]


@pytest.mark.slow
def test_webhooks_and_awaited_messages_are_finished_once_they_are_gathered(project):
    project.config("""
        services: { hook: { type: httplistener, path: in, responseBody: json } }
        pipelines:
          - { id: feed, when: [{ queue: feed }], do: [{ select: "$[*]" }, { publish: in, await: true }] }
          - id: main
            when: [hook, { queue: in }]
            batch: { size: 3, wait: 1h }
            to: [{ file: out.jsonl, append: true }]
    """)
    daemon = project.start()
    project.cli("invoke", "feed", "[1, 2]")
    daemon.kill()
    daemon = project.start()
    assert daemon.hook("in", {"n": 3}).status < 300
    [[*published, request]] = wait_until(lambda: project.lines("out.jsonl"))
    assert (published, request["body"]) == ([1, 2], {"n": 3})
    project.cli("invoke", "main", "[4]")
    assert project.lines("out.jsonl")[1:] == [[4]]


def test_the_secrets_of_batched_requests_are_masked(project):
    project.config("""
        services: { hook: { type: httplistener, path: in } }
        pipelines:
          - when: [hook]
            batch: { size: 2 }
            continueOnError: true
            do: [{ select: "$[*]" }, { select: { copy: "#{query.token}" } }, { set: n, value: "#{copy|int}" }]
    """)
    daemon = project.start()
    for n in 1, 2:
        daemon.hook(f"in?token=hidden-value-{n}", {})
    wait_until(lambda: len(project.dead()) == 2)
    assert "hidden-value" not in f"{project.dead()} {daemon.api('GET', 'runs').json} {daemon.log}"


def test_config_tests_drive_deadlines_on_the_virtual_clock(project):
    project.config(f"""
        pipelines:
          - {{ id: later, when: [{{ queue: later }}], to: [{{ publish: in, defer: 30d }}] }}
          - {{ id: main, when: [{{ queue: in }}, {{ queue: paid }}], {JOIN}, to: [log] }}
    """)
    project.write(
        "foopipes.test.yml",
        """
        cases:
          - name: a deferred order's hour starts when it arrives
            when: [{ topic: later, data: { id: 1 } }]
            expect:
              runs: [{ pipeline: later }, { pipeline: main, at: 721h }]
              stored: []
        """,
    )
    assert "1 passed" in project.cli("test").stdout


@pytest.mark.parametrize(
    ("key", "problem"),
    [
        ("batch: { size: 5 }, debounce: 1s", "may have 'batch' or 'debounce', but not both"),
        ("batch: 100", "'batch', as in { size: 100, wait: 5s }, must be a mapping"),
        ("batch: { by: customer }", "by: it must be a binding"),
        ("batch: { by: '#{state:x}' }", "by: it cannot read a store"),
        ("window: { size: 1m, by: '#{d}', compute: { n: count } }", "by: name each field of the output"),
        ("window: { size: 1m, compute: { n: { summ: '#{v}' } } }", "did you mean 'sum'"),
        ("window: { size: 1m, compute: { n: { sum: v } } }", 'n needs a binding, as in { sum: "#{v}" }'),
        ("window: { size: 1m, compute: { end: count } }", "already has a field 'end'"),
        ("window: { size: 1m, zone: Berlin, compute: { n: count } }", "is not a time zone"),
        ("do: [{ aggregate: { by: { c: '#{c}' }, compute: { n: count } } }]", "`by` goes beside the fields"),
        ("join: { by: '#{id}', within: 1h }", "name two topics or more"),
        ("join: { by: { in: '#{id}', payd: '#{id}' }, within: 1h }", "'payd' is no topic or trigger"),
    ],
)
def test_mistakes_are_refused_at_load(project, key, problem):
    [found] = project.problems(gathering(key))
    assert problem in found


def test_a_call_may_not_pass_by_the_gathering(project):
    [found] = project.problems(
        "pipelines: [{ id: a, do: [{ pipeline: b }] }, { id: b, batch: { size: 2 }, to: [log] }]"
    )
    assert "publish to its topic" in found
