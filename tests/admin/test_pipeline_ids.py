"""A pipeline with no `id` keeps what is its own, live, between starts, after an upgrade and across replicas."""

import json

import pytest

from foopipes.config.known_pipelines import read_known
from foopipes.config.nodes import ConfigError
from foopipes.core.ids import new_id
from tests.support.link import Link
from tests.support.rabbitmq import rabbitmq  # noqa: F401
from tests.support.waiting import eventually, wait_until

MAIN = (
    '{ when: [{ queue: in }], do: [{ dedupe: "#{id}" }, { assert: obj.id }], to: [{ file: out.jsonl, append: true }] }'
)
EDITED = MAIN.replace("obj.id", "obj.id >= 0")
OTHER = "{ when: [{ queue: in }], to: [log] }"


def config(*pipelines, head=""):
    return f"{head}\npipelines: [{', '.join(pipelines)}]"


async def test_backlog_letters_keys_pause_and_history_outlast_live_edits(serve, project):
    project.config(config(MAIN))
    async with serve() as api:
        for id_ in 1, 0:
            await api.ok("POST", "topics/in", {"id": id_})
        await api.engine.until_idle()
        await api.ok("POST", "pipelines/queue-in/pause")
        for id_ in 1, 2:
            await api.ok("POST", "topics/in", {"id": id_})
        for pipelines in (MAIN, OTHER), (OTHER, EDITED), (EDITED.replace("queue: in", "queue: moved"),):
            project.config(config(*pipelines))
            await api.reloader.reload()
            assert not api.reloader.problems
        assert [(row["id"], row["paused"]) for row in await api.items("pipelines")] == [("queue-in", True)]
        await api.ok("POST", "pipelines/queue-in/resume")
        [letter] = await api.items("dead-letters")
        await api.ok("POST", f"dead-letters/{letter['id']}/replay")
        await api.engine.until_idle()
        assert len(await api.items("runs", pipeline="queue-in")) == 5
    assert sorted(line["id"] for line in project.lines("out.jsonl")) == [0, 1, 2]


async def test_a_live_edit_that_cannot_be_told_apart_changes_nothing(project):
    async with project.inside(config(OTHER)) as inside:
        project.config(config(MAIN, EDITED))
        await inside.daemon.reloader.reload()
        assert "`id: queue-in`" in inside.daemon.reloader.problems[0]
        assert list(inside.engine.pipelines) == ["queue-in"]


async def test_a_record_that_could_not_be_written_is_written_once_it_can_be(project):
    folder = project.path / ".foopipes"
    async with project.inside(config(MAIN)) as inside:
        (obstacle := folder / ".pipeline-ids.json").mkdir()
        project.config(config(MAIN, OTHER))
        await inside.daemon.reloader.reload()
        assert (len(inside.engine.pipelines), len(read_known(folder))) == (2, 1)
        obstacle.rmdir()
        await eventually(lambda: len(read_known(folder)) == 2)


async def test_the_last_tick_is_kept_between_starts(project):
    head = "services: { poll: { type: scheduler, interval: 1h } }"
    ticking = "{ when: poll, to: [{ file: out.jsonl, append: true }] }"
    assert len((await project.settle(config(ticking, head=head))).outputs) == 1
    joined = await project.settle(config("{ when: poll, to: [log] }", ticking, head=head))
    assert joined.outputs == []


@pytest.mark.slow
def test_commands_with_no_daemon_use_and_remember_the_ids(project):
    project.config(config(MAIN))
    project.publish("in", {"id": 1})
    project.config(config(OTHER, MAIN, "{ id: caller, do: [{ pipeline: queue-in }] }"))
    project.publish("in", {"id": 2})
    project.cli("invoke", "caller", '{"id": 1}')
    project.config(config(EDITED))
    project.run_until_idle()
    assert project.lines("out.jsonl") == [{"id": 1}, {"id": 2}]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([MAIN, OTHER], [MAIN, OTHER]),
        ([MAIN], [EDITED, OTHER]),
        ([MAIN, OTHER], [EDITED, OTHER]),
        ([MAIN, OTHER], [MAIN]),
        ([MAIN, OTHER], [EDITED]),
    ],
)
async def test_a_folder_with_no_record_shows_the_ids_itself(project, before, after):
    first = await project.settle(config(*before), {"id": 1})
    (project.path / ".foopipes/pipeline-ids.json").unlink()
    second = await project.settle(config(*after), {"id": 1}, {"id": 2})
    assert second.outputs == [{"id": 2}]
    assert {record.pipeline for record in first.records} & {record.pipeline for record in second.records}


async def test_a_backlog_alone_does_not_show_whose_it_is(project):
    async with project.inside(config(MAIN), mode="command") as inside:
        await inside.publish("in", {"id": 1})
    (project.path / ".foopipes/pipeline-ids.json").unlink()
    with pytest.raises(ConfigError, match="`id: queue-in`"):
        await project.settle(config(MAIN, OTHER))


BROKER = 'services: { queue: { type: rabbitmq, url: "${AMQP}", group: "${GROUP}", exchange: "${GROUP}" } }'


@pytest.fixture
def link(project, rabbitmq):  # noqa: F811
    with Link(rabbitmq.url) as link:
        project.env.update(AMQP=link.url, GROUP=f"g{new_id()}")
        yield link


def ids_in(replica):
    return [row["id"] for row in replica.api("GET", "pipelines").json["items"]]


def test_a_new_replica_gets_the_ids_of_the_running_one_or_refuses(project, link):
    project.config(config(MAIN, head=BROKER))
    old = project.start()
    project.config(config(MAIN, OTHER, head=BROKER))
    wait_until(lambda: len(ids_in(old)) == 2)
    assert ids_in(project.start(data_dir="new")) == ids_in(old)
    assert ids_in(old)[0] == "queue-in"
    project.config(config(OTHER.replace("log", "{ log: a }"), OTHER.replace("log", "{ log: b }"), head=BROKER))
    assert "give it an id" in project.cli("queues", "--data-dir=newer", code=2).stderr


async def test_a_new_replica_that_starts_in_an_outage_takes_the_ids_afterwards(project, link):
    project.config(config(MAIN, head=BROKER))
    project.cli("publish", "in", '{"id": 1}', "--data-dir=old")
    link.cut()
    async with project.inside(config(MAIN, OTHER, head=BROKER)) as inside:
        link.mend()
        await eventually(lambda: project.lines("out.jsonl") == [{"id": 1}])
        assert "queue-in" in inside.engine.pipelines


def test_with_no_place_to_share_a_record_a_kept_id_must_be_written(project, link):
    head = BROKER.replace("queue: { type", "theirs: { declare: false, type")
    main, other = (text.replace("queue: in", "service: theirs, topic: in") for text in (MAIN, OTHER))
    project.config(config(main, head=head))
    assert json.loads(project.cli("runs", "--json").stdout) == []
    project.config(config(main, other, head=head))
    assert "`id: theirs-in`" in project.cli("runs", code=2).stderr
