import asyncio

import pytest

from foopipes.core.errors import UnavailableError
from tests.support.waiting import eventually

CONFIG = """
services:
  archive: { type: sqlite }
  hook: { type: httplistener, path: hook }
pipelines:
  - id: main
    when: [{ queue: in }]
    do:
      - { pipeline: helper, publish: order.new }
      - if: "obj.a"
        log: yes
        else:
          - log: no
    to:
      - store: archive
        key: >
          a long
          key

  # The next one.
  - { id: helper, do: [log] }
  - { id: orders, when: [{ queue: "order.*" }], to: [{ file: out.jsonl, append: true }] }
  - { id: "off", disabled: true, do: [log] }
"""
MADE = {"name": "made", "when": [{"queue": "made"}], "to": [{"file": "made.jsonl", "append": True}]}


async def test_a_pipeline_is_live_at_once_and_after_a_restart(serve, project):
    async with serve(CONFIG) as api:
        created = await api.ask("POST", "pipelines", {**MADE, "id": "mine", "version": 7})
        made = await api.get(created.headers["Location"])
        assert (created.status, made["version"], made["source"], len(made["id"])) == (201, 1, "api", 36)
        await api.ok("PUT", "pipelines/made", {**made, "do": [{"set": "v", "value": 2}]})
        await api.settle("made", {})
    async with serve() as api:
        await api.settle("made", {})
        kept = await api.get("pipelines/made")
        assert (kept["version"], kept["createdInstant"]) == (2, made["createdInstant"])
        await api.ok("DELETE", "pipelines/made")
        assert (await api.refusal("POST", "topics/made", mandatory="true"))[0] == 404
    assert project.lines("made.jsonl") == [{"v": 2}] * 2


async def test_a_refused_change_changes_nothing(serve):
    async with serve(CONFIG) as api:
        made = await api.ok("POST", "pipelines", MADE)
        await api.ok("POST", "pipelines", {"name": "caller", "do": [{"pipeline": "made"}]})
        before = await api.items("pipelines")
        for request, status, cause in [
            (("POST", "pipelines", []), 400, "object"),
            (("POST", "pipelines", {}), 422, "needs a name"),
            (("POST", "pipelines", {"name": "two words"}), 422, "identifier"),
            (("POST", "pipelines", {"name": "line\n"}), 422, "identifier"),
            (("POST", "pipelines", {"name": "main"}), 409, "already"),
            (("POST", "pipelines", {"name": "new", "do": ["selct"]}), 422, "did you mean 'select'"),
            (("PUT", "pipelines/made", MADE), 400, made["id"]),
            (("PUT", "pipelines/made", {**made, "name": "caller"}), 409, "already"),
            (("PUT", "pipelines/made", {**made, "name": "renamed"}), 422, "unknown pipeline 'made'"),
            (("PUT", "pipelines/main", {"id": "main", "name": "main"}), 409, "config file"),
            (("DELETE", "pipelines/main"), 409, "config file"),
            (("DELETE", "pipelines/made"), 409, "unknown pipeline 'made'"),
            (("POST", "pipelines/off/invocation"), 409, "disabled"),
        ]:
            got, detail = await api.refusal(*request)
            assert (got, cause in detail) == (status, True), (request, detail)
        assert await api.items("pipelines") == before


@pytest.mark.parametrize("method", ["PUT", "DELETE"])
async def test_a_change_that_cannot_be_applied_is_not_there_after_a_restart(serve, monkeypatch, method):
    async def refuse(_project):
        raise UnavailableError("not now")

    async with serve(CONFIG) as api:
        made = await api.ok("POST", "pipelines", MADE)
        monkeypatch.setattr(api.engine, "apply", refuse)
        assert "not now" in (await api.refusal(method, "pipelines/made", made))[1]
    async with serve() as api:
        assert (await api.get("pipelines/made"))["version"] == 1


async def test_of_several_requests_for_one_name_one_succeeds(serve):
    async with serve(CONFIG) as api:
        answers = await asyncio.gather(*(api.ask("POST", "pipelines", MADE) for _ in range(4)))
    assert sorted(answer.status for answer in answers) == [201, 409, 409, 409]


async def test_a_stored_pipeline_that_no_longer_loads_is_listed_and_can_be_mended(serve):
    async with serve(CONFIG) as api:
        for name in "one", "two":
            await api.ok("POST", "pipelines", {"name": name, "to": [{"store": "archive"}]})
    async with serve("pipelines: [{ id: main, do: [log] }]") as api:
        one, _ = await api.items("pipelines", ql="problem==*archive*")
        assert (await api.refusal("POST", "pipelines/one/invocation"))[0] == 409
        assert '      "store": "archive"' in (await api.get("pipelines/one/source"))["lines"]
        assert "problem" not in await api.ok("PUT", "pipelines/one", {**one, "to": ["log"]})
        await api.ok("DELETE", "pipelines/two")
        assert (await api.get("status"))["brokenPipelines"] == {}
        assert (await api.ok("POST", "pipelines/one/call", 5))["outputs"] == [5]


async def test_a_pause_holds_the_backlog_through_a_reload_and_a_restart(serve, project):
    async with serve(CONFIG) as api:
        assert (await api.ok("POST", "pipelines/orders/pause"))["paused"]
        await api.settle("order.new", 1)
        project.config(CONFIG.replace("out.jsonl", "new.jsonl"))
        await api.reloader.reload()
        await api.settle("order.new", 2)
        assert (await api.refusal("POST", "topics/order.new", 3, **{"await": "true"}))[0] == 409
    async with serve() as api:
        await api.inside.idle()
        [row] = await api.items("queues", ql="pipeline==orders")
        assert (row["state"], row["backlog"], project.lines("new.jsonl")) == ("paused", 2, [])
        await api.ok("POST", "pipelines/orders/resume")
        await eventually(lambda: project.lines("new.jsonl") == [1, 2])
    async with serve() as api:
        assert not (await api.get("pipelines/orders"))["paused"]


async def test_the_flow_links_triggers_topics_pipelines_and_stores(serve):
    async with serve(CONFIG.replace("{ queue: in }", "{ queue: in }, hook")) as api:
        flow = await api.get("flow")
    names = {node["id"]: f"{node['kind']} {node['name']}" for node in flow["nodes"]}
    assert {f"{names[e['source']]} {e['kind']} {names[e['target']]}" for e in flow["edges"]} == {
        "topic in triggers pipeline main",
        "trigger hook triggers pipeline main",
        "pipeline main calls pipeline helper",
        "pipeline main publishes topic order.new",
        "pipeline main uses store archive",
        "topic order.new triggers pipeline orders",
        "topic order.* triggers pipeline orders",
        "pipeline orders uses store file",
    }


def step_lines(source):
    return [source["lines"][step["line"] - source["firstLine"]].strip() for step in source["steps"]]


async def test_the_source_is_the_files_own_lines_for_as_long_as_those_are_what_runs(serve, project):
    async with serve(CONFIG) as api:
        source = await api.get("pipelines/main/source")
        assert (source["verbatim"], source["lines"]) == (True, CONFIG.splitlines()[5:18])
        assert step_lines(source)[1:] == ['- if: "obj.a"', "- log: no", "- store: archive"]
        project.config("broken: [\n" + CONFIG)
        source = await api.get("pipelines/main/source")
        assert not source["verbatim"]
        assert source["lines"][source["steps"][2]["line"]].strip() == '"log": "no"'


async def test_the_source_of_a_stored_pipeline_has_the_lines_that_its_positions_name(serve):
    async with serve(CONFIG) as api:
        await api.ok("POST", "pipelines", {**MADE, "do": ["log"]})
        source = await api.get("pipelines/made/source")
    assert step_lines(source) == ['"log"', "{"]
    assert [step["line"] for step in source["steps"]] == [int(s["position"].split(":")[-2]) for s in source["steps"]]


async def test_a_change_through_the_api_leaves_the_times_of_the_files_pipelines_alone(serve):
    async with serve(CONFIG) as api:
        before = await api.get("pipelines/main")
        await api.ok("POST", "pipelines", MADE)
        assert await api.get("pipelines/main") == before
