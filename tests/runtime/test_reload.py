import asyncio

import pytest

from foopipes.admin import reload
from foopipes.admin.reload import StoredPipeline
from foopipes.config.nodes import ConfigError
from tests.support.held import HELD, Held
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def short_stillness(monkeypatch):
    monkeypatch.setattr(reload, "STILL_SECONDS", 0.05)


def pipeline(id_, steps):
    return (
        f"  - {{ id: {id_}, when: [{{ queue: {id_} }}], do: [{steps}], to: [{{ file: {id_}.jsonl, append: true }}] }}\n"
    )


def config(*pipelines):
    return f"{HELD}\npipelines:\n{''.join(pipelines)}"


async def test_a_reload_repairs_a_stuck_pipeline_and_leaves_the_others_running(project):
    held = Held(project)
    other = pipeline("b", "{ held: b }")
    async with project.inside(config(pipeline("a", "{ held: stuck }"), other), grace=0.05) as inside:
        await inside.publish("a", 1)
        await inside.publish("b", 2)
        await held.reached("stuck", "b")
        project.config(config(other, pipeline("a", "log")))
        await eventually(lambda: project.lines("a.jsonl") == [1])
        held.release("b")
        await inside.idle()
    assert (project.lines("b.jsonl"), sorted(held.arrivals)) == ([2], ["b", "stuck"])


async def test_a_broken_or_emptied_file_changes_nothing_and_a_missing_module_is_waited_for(project):
    Held(project)
    async with project.inside(config(pipeline("a", "log"))) as inside:
        reloader = inside.daemon.reloader
        for text, said in ("", "empty"), (config(pipeline("a", "{ module: late }")), "late"):
            project.config(text)
            await eventually(lambda said=said: said in "".join(reloader.problems))
        await inside.publish("a", 1)
        await inside.idle()
        project.write("modules/late.py", "def main(data, context): return data + 10")
        await eventually(lambda: not reloader.problems)
        await inside.publish("a", 1)
        await inside.idle()
    assert project.lines("a.jsonl") == [1, 11]


async def test_a_swapped_symlink_and_a_new_include_are_noticed(project):
    for version in 1, 2:
        project.write(f"..v{version}/foopipes.yml", f"include: ['more/**/*.yml']\npipelines: [{{ id: v{version} }}]")
    (project.path / "..data").symlink_to("..v1")
    (project.path / "foopipes.yml").symlink_to("..data/foopipes.yml")
    async with project.inside() as inside:
        (project.path / "..next").symlink_to("..v2")
        (project.path / "..next").replace(project.path / "..data")
        await eventually(lambda: list(inside.engine.pipelines) == ["v2"])
        project.write("more/deep/x.yml", "pipelines: [{ id: x }]")
        await eventually(lambda: list(inside.engine.pipelines) == ["v2", "x"])


async def test_the_backlog_of_a_removed_pipeline_waits_for_its_return(project):
    held = Held(project)
    async with project.inside(config(pipeline("a", "{ held: 1 }")), grace=0.01) as inside:
        await inside.publish("a", 1, 2)
        await held.reached(1)
        project.config(config())
        await eventually(lambda: not inside.engine.workers and not inside.engine.gate.running)
        project.config(config(pipeline("a", "log")))
        await eventually(lambda: project.lines("a.jsonl") == [1, 2])


async def test_no_message_is_lost_or_repeated_while_edits_keep_coming(project):
    Held(project)
    async with project.inside(config(pipeline("a", "{ set: v, value: 0 }"))) as inside:
        for version in range(1, 6):
            await inside.publish("a", *({"n": version * 1000 + n} for n in range(1000)))
            project.config(config(pipeline("a", f"{{ set: v, value: {version} }}")))
            await inside.daemon.reloader.reload()
        await inside.idle()
    assert [line["n"] for line in project.lines("a.jsonl")] == list(range(1000, 6000))


async def test_an_edit_that_takes_something_away_waits_for_stillness_or_a_signal(project, monkeypatch, caplog):
    monkeypatch.setattr(reload, "STILL_SECONDS", 3600)
    caplog.set_level("INFO")
    head = "pipelines:\n  - id: a\n    when: [{ queue: a }]\n"
    tail = "    to: [{ file: a.jsonl, append: true }]\n"
    async with project.inside(head + tail) as inside:
        project.config(head)
        await eventually(lambda: "takes away steps of 'a'" in caplog.text)
        await inside.publish("a", 1)
        await inside.idle()
        assert project.lines("a.jsonl") == [1]
        project.config(head + tail + pipeline("b", "log"))
        await eventually(lambda: list(inside.engine.pipelines) == ["a", "b"])
        project.config(head + tail)
        await eventually(lambda: "takes away the pipeline 'b'" in caplog.text)
        inside.daemon.reloader.ask()
        await eventually(lambda: list(inside.engine.pipelines) == ["a"])


async def test_editing_a_constant_restarts_only_the_runs_that_read_it(project):
    held = Held(project)
    text = config(pipeline("a", "{ held: '#{config:gate}' }"), pipeline("b", "{ held: b }")) + "config: { gate: old }"
    async with project.inside(text, grace=0.01) as inside:
        await asyncio.gather(inside.publish("a", 1), inside.publish("b", 2))
        await held.reached("old", "b")
        project.config(text.replace("old", "new"))
        await held.reached("new")
        held.release("new", "b")
        await inside.idle()
    assert sorted(held.arrivals) == ["b", "new", "old"]


def stored(**definition):
    return StoredPipeline("made", {"name": "made", **definition}, 1, "now", "me", "now", "me")


async def test_a_stored_pipeline_that_the_files_no_longer_fit_is_left_out_and_kept(project):
    with_store = "services: { docs: { type: sqlite } }"
    async with project.inside(with_store) as inside:
        with pytest.raises(ConfigError, match="api:made"):
            await inside.daemon.reloader.save(stored(do=["nonsense"]))
        await inside.daemon.reloader.save(stored(to=[{"store": "docs"}]))
    async with project.inside("version: 2") as inside:
        assert (list(inside.engine.pipelines), list(inside.daemon.reloader.broken)) == ([], ["made"])
        project.config(with_store)
        await eventually(lambda: list(inside.engine.pipelines) == ["made"])


async def test_a_pause_outlasts_a_pipelines_absence(project):
    Held(project)
    async with project.inside(config(pipeline("a", "log"))) as inside:
        inside.control.pause("a", True)
        for pipelines in (), (pipeline("a", "log"),):
            project.config(config(*pipelines))
            await inside.daemon.reloader.reload()
        assert inside.engine.workers["a"].paused
