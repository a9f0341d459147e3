"""Messages that crash the process."""

import pytest

from foopipes.api import FoopipesError, Item, Message
from foopipes.runtime import quarantine
from foopipes.runtime.crashes import CrashJournal, journal_key
from tests.flow.test_set_aside import OUT
from tests.flow.test_state import pipelines
from tests.runtime.test_intake import holding
from tests.support.held import HELD, Held


def crash(project, message, times):
    (project.path / ".foopipes").mkdir(exist_ok=True)
    for _ in range(times):
        journal = CrashJournal(project.path / ".foopipes/running")
        journal.begin(journal_key("main", message))
        journal.close()


async def queued(project, config, *names):
    messages = [Message(name, "in", Item({"n": name}), 0) for name in names]
    async with project.inside(config, mode="command") as inside:
        for message in messages:
            await inside.engine.router.publish(message)
    return messages


async def test_a_message_that_has_seen_three_crashes_runs_alone(project):
    held = Held(project)
    crash(project, (await queued(project, holding(""), "before", "suspect", "after"))[1], 3)
    async with project.inside() as inside:
        for seen in ["before"], ["before", "suspect"], ["before", "suspect", "after"]:
            await held.reached(seen[-1])
            assert held.arrivals == seen
            held.release(seen[-1])
        await inside.idle()


async def test_a_suspect_does_not_wait_for_ever_for_a_run_that_is_stuck(project, monkeypatch):
    monkeypatch.setattr(quarantine, "_PATIENCE_SECONDS", 0.1)
    held = Held(project)
    crash(project, (await queued(project, holding(""), "stuck", "suspect"))[1], 3)
    async with project.inside(grace=0):
        await held.reached("stuck", "suspect")


async def test_a_suspect_runs_alone_while_another_run_awaits_a_message_behind_it(project):
    held, suspect = Held(project), Message("suspect", "in", Item({"n": "suspect"}), 0)
    crash(project, suspect, 3)
    config = pipelines(
        "when: [{ queue: start }], do: [{ held: parent }, { publish: in, await: true }]",
        "id: main, when: [{ queue: in }], do: [{ held: '#{n}' }]",
        head=HELD,
    )
    async with project.inside(config) as inside:
        await inside.publish("start", {"n": "innocent"})
        await held.reached("parent")
        await inside.engine.router.publish(suspect)
        held.release("parent")
        await held.reached("suspect")
        await inside.control.backlogs()
        assert held.arrivals == ["parent", "suspect"]
        held.release("innocent", "suspect")
        await inside.idle()
    assert held.arrivals == ["parent", "suspect", "innocent"]


async def test_after_ten_crashes_it_is_one_dead_letter_however_many_copies_there_are(project):
    held = Held(project)
    crash(project, (await queued(project, holding(""), "poison", "poison"))[0], 10)
    flow = await project.settle(None)
    assert (held.arrivals, [letter.reason for letter in flow.dead]) == ([], ["crashes"])


_NOTE = 'os.write(os.open("crashes", os.O_WRONLY | os.O_CREAT | os.O_APPEND), b"%d\\n" % obj.id)'
CRASH = f"{{ script: '{_NOTE}; os._exit(9)', imports: os, if: obj.bad }}"
AWAIT_EACH = "{ select: 'parts[*]', publish: part, await: true, keepResult: false }"
SHAPES = {
    "side by side": ([f"when: [{{ queue: in }}], do: [{{ select: 'parts[0]' }}, {CRASH}], to: [{OUT}]"], []),
    "behind await": (
        [
            f"when: [{{ queue: in }}], do: [{AWAIT_EACH}]",
            f"when: [{{ queue: part }}], semaphore: 1, do: [{CRASH}], to: [{OUT}]",
        ],
        ["failed"] * 2,
    ),
    "beside its own await": (
        [
            f"when: [{{ queue: in }}], do: [{{ select: 'parts[0]' }}], to: [{{ publish: part, await: true }}, {CRASH}]",
            f"when: [{{ queue: part }}], do: [{{ throttle: 100/s }}, {{ where: bad, equal: false }}], to: [{OUT}]",
        ],
        [],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(("entries", "others"), SHAPES.values(), ids=SHAPES)
def test_each_poison_message_is_given_up_within_ten_crashes_and_no_bystander_is(project, entries, others):
    project.config(pipelines(*entries))
    project.publish("in", *({"parts": [{"id": n, "bad": n in (1, 3)}]} for n in range(5)))
    assert any(project.run_until_idle(code=None).returncode != 9 for _ in range(21))
    crashes, letters = project.lines("crashes"), project.dead()
    assert max(crashes.count(1), crashes.count(3)) <= 10
    assert sorted(letter["reason"] for letter in letters) == ["crashes"] * 2 + others
    assert sorted(letter["data"].get("parts", [letter["data"]])[0]["id"] for letter in letters)[
        :: len(letters) // 2
    ] == [1, 3]
    assert {line["id"] for line in project.lines("out.jsonl")} == {0, 2, 4}

    project.config(pipelines(*entries).replace("if: obj.bad", "if: 'False'"))
    project.cli("dead", "replay", "--all")
    project.run_until_idle()
    assert project.dead() == []


@pytest.mark.parametrize("content", [b"", b"junk", b"foopipes runs 1", b"\xff" * 400_000])
def test_a_damaged_journal_starts_again(tmp_path, content):
    (tmp_path / "running").write_bytes(content)
    assert CrashJournal(tmp_path / "running").suspects == {}


def test_a_journal_from_a_newer_version_is_refused(tmp_path):
    (tmp_path / "running").write_bytes(b"foopipes runs 2".ljust(64))
    with pytest.raises(FoopipesError, match="newer Foopipes"):
        CrashJournal(tmp_path / "running")
