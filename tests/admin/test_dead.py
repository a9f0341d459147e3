import asyncio
import tracemalloc

import pytest

from foopipes.core.item import Item
from foopipes.core.message import DeadLetter, Failure, Message

CONFIG = """
pipelines:
  - { id: main, when: [{ queue: in }], do: [{ assert: "False" }], to: [{ file: out.jsonl, append: true }] }
  - { id: other, when: [{ queue: other }], do: [{ assert: "False" }] }
"""
MENDED = CONFIG.replace('"False"', '"True"', 1)


async def keep(api, letters):
    place, error = api.engine.host.data.backend.dead_letters, Failure("no", "TaskError")
    await asyncio.gather(
        *(place.add(DeadLetter(id_, "main", "failed", error, Message(id_, "in", Item(d), 0), 0)) for id_, d in letters)
    )


async def test_many_are_replayed_or_dropped_by_a_filter(serve, project):
    async with serve(CONFIG) as api:
        await api.settle("in", *({"n": n} for n in range(5)))
        await api.settle("other", {"n": 4})
        await api.settle("nobody", {})
    async with serve(MENDED) as api:
        assert (await api.get("dead-letters", pipeline="main", size=2))["total"] == 5
        assert (await api.ok("POST", "dead-letters:replay", {"pipeline": "main", "ql": "data.n>2"}))["count"] == 2
        assert await api.ok("POST", "dead-letters:drop", {"ids": []}) == {"count": 0}
        assert await api.ok("POST", "dead-letters:drop", {"ql": "reason==failed;topic==in"}) == {"count": 3}
        result = await api.ok("POST", "dead-letters:replay", {"all": True})
        await api.inside.idle()
        assert (result["count"], result["kept"]) == (1, 1)
        assert "still no pipeline subscribes" in str(result["refused"])
        left = [(letter["topic"], letter["replays"]) for letter in await api.items("dead-letters")]
    assert left == [("nobody", 0), ("other", 1)]
    assert project.lines("out.jsonl") == [{"n": 3}, {"n": 4}]


async def test_an_id_may_be_a_unique_start_and_a_wrong_one_drops_nothing(serve):
    async with serve(CONFIG) as api:
        await keep(api, [("abcd1".ljust(32, "0"), 1), ("abcd2".ljust(32, "0"), 2)])
        assert (await api.get("dead-letters/abcd2"))["data"] == 2
        assert [(await api.refusal("DELETE", f"dead-letters/{start}"))[0] for start in ("abcd", "a")] == [409, 404]
        assert (await api.refusal("POST", "dead-letters:drop", {"ids": ["abcd1", "abcd3"]}))[0] == 404
        await api.ok("DELETE", "dead-letters/abcd1")
        assert [letter["data"] for letter in await api.items("dead-letters")] == [2]


async def test_a_letter_whose_pipeline_is_gone_is_kept(serve):
    async with serve(CONFIG) as api:
        await api.settle("in", 1)
    async with serve(CONFIG.replace("id: main", "id: renamed")) as api:
        [letter] = await api.items("dead-letters")
        status, detail = await api.refusal("POST", f"dead-letters/{letter['id']}/replay")
        assert (status, "renamed" in detail, await api.items("dead-letters")) == (409, True, [letter])


async def test_a_replay_names_its_run_which_is_queued_until_it_starts(serve):
    async with serve(CONFIG) as api:
        await api.settle("in", {"n": 1})
        await api.settle("late", {})
    async with serve(MENDED.replace("queue: other", "queue: late")) as api:
        letters = {letter["topic"]: letter["id"] for letter in await api.items("dead-letters")}
        await api.ok("POST", "pipelines/main/pause")
        run_id = (await api.ok("POST", f"dead-letters/{letters['in']}/replay"))["runId"]
        assert (await api.get(f"runs/{run_id}"))["status"] == "queued"
        await api.ok("POST", "pipelines/main/resume")
        assert (await api.run_when(run_id, "completed"))["trigger"] == "in"
        assert await api.items("runs", ql="status==queued") == []
        assert await api.ok("POST", f"dead-letters/{letters['late']}/replay") == {"count": 1, "runId": None}


async def test_binary_data_is_edited_as_bytes_and_null_is_new_data_too(serve, project):
    async with serve(MENDED.replace("out.jsonl, append: true", "out.bin")) as api:
        await keep(api, [("one", b"\xff"), ("two", 2)])
        letter = await api.get("dead-letters/one")
        assert (letter["data"], letter["binary"]) == ({"base64": "/w=="}, True)
        assert (await api.refusal("POST", "dead-letters/one/replay", {"data": 5, "binary": True}))[0] == 400
        for id_, edit, written in (
            ("one", {"data": {"base64": "/v4="}, "binary": True}, b"\xfe\xfe"),
            ("two", {"data": None}, b"null"),
        ):
            await api.ok("POST", f"dead-letters/{id_}/replay", edit)
            await api.inside.idle()
            assert (project.path / "out.bin").read_bytes().strip() == written


@pytest.mark.slow
async def test_a_list_holds_one_page_of_previews_however_many_letters_there_are(serve):
    count, text = 5000, "x" * 10_000
    async with serve(CONFIG) as api:
        await keep(api, ((f"{n:032}", {"n": n, "text": text}) for n in range(count)))
        tracemalloc.start()
        pages = [await api.get("dead-letters", page=49, ql=ql) for ql in ("", "data.n>=0")]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        last = pages[0]["items"][-1]
        assert (await api.get(f"dead-letters/{last['id']}"))["data"]["text"] == text
    assert pages[0] == pages[1]
    assert (pages[0]["total"], last["data"]["n"], last["truncated"]) == (count, count - 1, True)
    assert peak < count * len(text) / 2


async def test_only_a_backlog_that_was_left_behind_can_be_moved_or_purged(serve, project):
    async with serve(MENDED) as api:
        for pipeline in "main", "other":
            await api.ok("POST", f"pipelines/{pipeline}/pause")
        await api.settle("in", 1, 2)
        await api.ok("POST", "pipelines/other/invocation")
        assert (await api.refusal("POST", "queues/main/purge"))[0] == 409
        assert (await api.refusal("POST", "queues/main/move", {"to": "other"}))[0] == 409
    async with serve(MENDED.replace("id: main", "id: new").replace("id: other", "id: other, disabled: true")) as api:
        rows = {row["pipeline"]: (row["state"], row["backlog"]) for row in await api.items("queues")}
        assert rows == {"new": ("active", 0), "main": ("removed", 2), "other": ("disabled", 1)}
        assert (await api.refusal("POST", "queues/main/move", {"to": "other"}))[0] == 409
        assert (await api.refusal("POST", "queues/mian/purge"))[0] == 404
        assert await api.ok("POST", "queues/main/move", {"to": "new"}) == {"count": 2}
        assert await api.ok("POST", "queues/other/purge") == {"count": 1}
        await api.inside.idle()
        assert await api.items("runs", ql="status==queued") == []
    assert project.lines("out.jsonl") == [1, 2]


async def test_the_steps_of_an_item_are_listed_and_one_is_chosen(serve, project):
    config = """
    pipelines:
      - id: main
        when: [{ queue: in }]
        continueOnError: true
        do: [{ select: "$[*]" }, { assert: "False" }, { set: seen, value: true }]
        to: [{ file: out.jsonl, append: true }]
    """
    async with serve(config) as api:
        await api.settle("in", [{"n": 1}, {"n": 2}])
        first, _ = await api.items("dead-letters")
        way = await api.get(f"dead-letters/{first['id']}/steps")
        assert ([step["address"] for step in way["steps"] if step["default"]], way["problem"]) == (["do.1"], None)
    async with serve(config.replace('{ assert: "False" }, ', "")) as api:
        way = await api.get(f"dead-letters/{first['id']}/steps")
        assert [step["address"] for step in way["steps"]] == ["do.0", "do.1", "to", "to.0"]
        assert way["problem"] == "that step is gone"
        status, detail = await api.refusal("POST", f"dead-letters/{first['id']}/replay")
        assert (status, "do.1 (set, line 5)" in detail) == (409, True)
        await api.ok("POST", f"dead-letters/{first['id']}/replay", {"fromStep": "do.1"})
        await api.inside.idle()
        assert (await api.ok("POST", "dead-letters:replay", {"all": True, "fromStep": "to"}))["count"] == 1
        await api.inside.idle()
    assert project.lines("out.jsonl") == [{"n": 1, "seen": True}, {"n": 2}]
