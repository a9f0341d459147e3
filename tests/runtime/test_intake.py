import asyncio

from foopipes.runtime import gate
from tests.support.held import HELD, Held
from tests.support.waiting import eventually


def holding(options, name="#{n}"):
    steps = f"do: [{{ held: '{name}' }}], to: [{{ file: out.jsonl, append: true }}]"
    return f"{HELD}\npipelines: [{{ id: main, when: [{{ queue: in }}], {options} {steps} }}]"


async def test_semaphore_bounds_runs_and_they_start_in_order(project):
    held = Held(project)
    async with project.inside(holding("semaphore: 2,", "#{$}")) as inside:
        await inside.publish("in", 1, 2, 3, 4)
        await held.reached(1, 2)
        held.release(2)
        await held.reached(3)
        assert held.arrivals == [1, 2, 3]
        held.release(1, 3, 4)


async def test_runs_that_wait_for_their_order_take_no_place(project):
    held = Held(project)
    async with project.inside(holding("semaphore: 2, orderBy: '#{k}',")) as inside:
        await inside.publish("in", *({"k": "a", "n": n} for n in range(20)), {"k": "b", "n": "other"}, {"n": "no key"})
        await held.reached("other")
        assert held.arrivals == [0, "other"]
        held.release("other", *range(20))
        await inside.idle()
        assert [letter.message.item.data for letter in await inside.dead()] == [{"n": "no key"}]
    assert [line["n"] for line in project.lines("out.jsonl") if line["k"] == "a"] == list(range(20))


async def test_a_burst_becomes_one_run_of_the_last_and_survives_a_restart(project):
    Held(project).release(*range(4))
    async with project.inside(holding("debounce: 1h, orderBy: '#{k}',")) as inside:
        await inside.publish("in", *({"k": k, "n": n} for n, k in enumerate("abab")))
        await eventually(lambda: inside.engine.workers["main"].waiting == 2)
    flow = await project.settle(holding("debounce: 10ms, orderBy: '#{k}',"))
    assert sorted(line["n"] for line in flow.outputs) == [2, 3]


async def test_intake_pauses_at_the_byte_budget(project, monkeypatch):
    monkeypatch.setattr(gate, "MAX_BYTES_IN_FLIGHT", 1000)
    held = Held(project)
    async with project.inside(holding("")) as inside:
        await inside.publish("in", {"n": 1, "pad": "x" * 1000})
        await held.reached(1)
        await inside.publish("in", {"n": 2})
        await inside.engine.host.data.backend.backlogs()
        assert held.arrivals == [1]
        held.release(1, 2)
        await inside.idle()
    assert held.arrivals == [1, 2]


async def test_a_stop_hands_back_what_outlasts_the_grace_period_and_keeps_its_ids(project):
    held = Held(project)
    async with project.inside(holding("", "#{itemId}"), grace=0.05) as inside:
        await inside.publish("in", {})
        await eventually(lambda: held.arrivals)
    held.release(held.arrivals[0])
    assert (await project.settle(None)).outputs == [{}]
    assert held.arrivals[0] == held.arrivals[1]


async def test_awaited_messages_keep_flowing_during_a_stop_and_others_wait(project):
    held = Held(project)
    config = f"""{HELD}
pipelines:
  - {{ when: [{{ queue: in }}], semaphore: 1, do: [{{ held: "#{{$}}" }}, {{ publish: part, await: true }}] }}
  - {{ when: [{{ queue: part }}], to: [{{ file: out.jsonl, append: true }}] }}
"""
    async with project.inside(config, grace=60) as inside:
        await inside.publish("in", 1, 2)
        await held.reached(1)
        asyncio.get_running_loop().call_soon(held.release, 1, 2)
        inside.engine.request_exit(0)
    assert (project.lines("out.jsonl"), [record.status for record in inside.records]) == ([1], ["completed"] * 2)


async def test_the_first_unrouted_message_of_each_topic_is_logged(project, caplog):
    steps = "[{ select: 'rows[*]', publish: astray }, { log: a, publish: adrift }]"
    flow = await project.settle(f"pipelines: [{{ when: [{{ queue: in }}], do: {steps} }}]", {"rows": [1, 2]})
    logged = [record.args for record in caplog.records if "no pipeline subscribes" in record.msg]
    assert (logged, [letter.reason for letter in flow.dead]) == ([("astray",), ("adrift",)], ["unrouted"] * 4)
