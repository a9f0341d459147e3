"""Where a set-aside item goes on once its pipeline has been edited."""

import json
import re

import pytest
from msgspec.structs import replace

from foopipes.admin.dead import DeadLetterOffice
from foopipes.admin.shapes import Selection
from foopipes.core.codec import pack_letter
from foopipes.core.message import StepRef
from tests.flow.test_set_aside import GO_ON, OUT, replay

TRACE = """
from foopipes.api import Task, TaskError

class Trace(Task, names="trace", default="word"):
    "Notes its word in the data and in a file. With a `!` it fails, once the item has passed `failAt` steps."
    word: str

    def prepare(self, setup):
        self._is_mended = setup.config["mended"]

    def run(self, item, run):
        if isinstance(item.data, list):
            return item
        if "!" in self.word and not self._is_mended and len(item.data["seen"]) >= item.data.get("failAt", 0):
            raise TaskError("it fails here")
        with open(run.host.folder / "trace", "a") as trace:
            print(self.word, file=trace)
        return item.with_data({**item.data, "seen": [*item.data["seen"], self.word]})

class Other(Trace, names="other"):
    "The same, as another task."
"""


def steps(text):
    """`a` is a step, `A` one of another task, `a?(b c)` one whose `else` is taken, `@sub` a call, `*` the fan-out."""
    text = re.sub(
        r"[@*]\w*|[\w!]+",
        lambda word: (
            "{select: '$[*]'},"
            if word[0] == "*"
            else f"{{pipeline: {word[0][1:]}}},"
            if word[0][0] == "@"
            else f"{{{'other' if word[0][0].isupper() else 'trace'}: '{word[0]}'}},"
        ),
        text,
    )
    return "[" + text.replace("},?(", ", if: 'False', else: [").replace(")", "]},") + "]"


def config(*pipelines, mended=True):
    """Each is `from | do | to`. They are called main, sub and leaf."""
    lines = []
    for id_, pipeline in zip(("main", "sub", "leaf"), pipelines, strict=False):
        sections = zip(("from", "do", "to"), pipeline.split("|"), strict=False)
        when = "when: [{ queue: in }]," if id_ == "main" else ""
        lines.append(f"  - {{ id: {id_}, {when} {GO_ON} {', '.join(f'{n}: {steps(s)}' for n, s in sections)} }}")
    return f"plugins: [trace]\nconfig: {{ mended: {json.dumps(mended)} }}\npipelines:\n" + "\n".join(lines)


async def fail(project, *pipelines, at=0):
    project.write("plugins/trace.py", TRACE)
    [letter] = (await project.settle(config(*pipelines, mended=False), [{"seen": [], "failAt": at}])).dead
    assert letter.reason == "item"
    return letter


def traced(project):
    return " ".join((project.path / "trace").read_text().split())


async def again(project, *pipelines, mended=True, **edit):
    """The steps that ran, or why the replay was refused."""
    project.write("trace", "")
    _, refused, kept = await replay(project, config(*pipelines, mended=mended), **edit)
    assert kept == (bool(refused) or not mended)
    return refused[0] if refused else traced(project)


@pytest.mark.parametrize(
    ("before", "after", "runs"),
    [
        ("* | a s! b | t", "* | n a s! b | t", "s! b t"),
        ("* | a c s! b | t", "* | c s! b | t", "s! b t"),
        ("* | a s! b | t", "* | a s! n | t u", "s! n t u"),
        ("* | a s! b | t", "* | a n m s! b | t", "n m s! b t"),
        ("* | a s! b | t", "* | n a edited b | t", "edited b t"),
        ("* | a s! b | t", "* | a Replaced b | t", "Replaced b t"),
        ("* | a s! b | t", "* | edited s! b | t", "s! b t"),
        ("* | A s! b | t", "* | Edited n s! b | t", "n s! b t"),
        ("* | A s! b | t", "* | Edited edited b | t", "edited b t"),
        ("* | a c s! b | t", "* | c a b s! | t", "b s! t"),
        ("* a | s! b | t", "* a s! | b | t", "s! b t"),
        ("* a s! | b | t", "* | a s! b | t", "s! b t"),
        ("* | a s! | t", "* | a | t s!", "t s!"),
        ("* | s! a s! | t", "* | n s! a s! | t", "n s! a s! t"),
        ("* | a s! | t", "* | a s! a | t", "s! a t"),
        ("* | q?(a s! b) c", "* | n q?(m a s! b) c", "s! b c"),
        ("* | q?(a s! b) c", "* | q?(a n s! b) c", "n s! b c"),
        ("* | a q?(s! b) c", "* | a n q?(s! b) c", "n s! b c"),
        ("* | a q?(s! b) c", "* | a s! b c", "s! b c"),
        ("* | a s! c", "* | a q?(s!) c", "s! c"),
        ("* | q?(a) s!", "* | q?(a n) s!", "s!"),
        ("* | a | t s! u", "* | a | n u t s!", "s!"),
        ("* | a | t s! u", "* | a | N t edited u", "edited"),
        ("* | a | t s! u", "* | a n | t s! u v", "n s!"),
        ("* | a | t s! u", "* | a s! | t u", "s!"),
        ("* | a | t s! u", "* | a t | s! u", "s!"),
        ("* | a | t q?(b s! c)", "* | a n | q?(b m s! c) t", "m s! c"),
    ],
)
async def test_it_goes_on_at_its_step_or_at_the_mend(project, before, after, runs):
    await fail(project, before)
    assert await again(project, after) == runs


@pytest.mark.parametrize(
    ("after", "runs"), [("* | n s! s! b", "s! b"), ("* | s! n s! b", "n s! b"), ("* | s! edited b", "edited b")]
)
async def test_the_second_of_two_identical_steps_is_told_from_the_first(project, after, runs):
    await fail(project, "* | s! s! b", at=1)
    assert await again(project, after) == runs


@pytest.mark.parametrize(
    ("before", "after", "why"),
    [
        ("* | a s! b | t", "* | a b | t", "is gone"),
        ("* | a s! | t", "* | a | t u", "is gone"),
        ("* | a s! b | t", "* | s! a b | t", "now come after"),
        ("* | a s! b | t", "* | x y b | t", "more than one way"),
        ("* | a s! b | t", "* | x y s! b | t", "more than one way"),
        ("* | a s! b | t", "* | a a s! b | t", "more than one way"),
        ("* | a s! | t", "* | s! | t a", "now come after"),
        ("* | q?(a) s!", "* | q?(a s!)", "may not have taken"),
        ("* | a | s! t", "* | a | t", "is gone"),
        ("* | a | s! t", "* | a | t u", "more than one way"),
        ("* | a | s! t", "* | a | x y", "more than one way"),
        ("* | a | s! t", "* | a | Other t", "is gone"),
    ],
)
async def test_it_is_refused_where_that_cannot_be_told(project, before, after, why):
    await fail(project, before)
    reason = await again(project, after)
    assert why in reason
    assert "--from-step: from.0 (select, line 4), do.0 (trace, line 4), " in reason
    assert traced(project) == ""


@pytest.mark.parametrize(
    ("before", "addresses", "runs"),
    [
        ("* | a s! | t", "do.1", "y t u"),
        ("* | a s! | t", "to", "t u"),
        ("* | a s! | t", "to.1", "u"),
        ("* | a s! | t", ["do.1", "to.1"], "y u"),
        ("* | a b | t s!", "to.1", "u"),
        ("* | a b | t s!", "do.1", "y u"),
        ("* | a b | t s!", ["do.1", "to"], "y t u"),
        ("* | a b | t S!", "do.1", "Name it with a second --from-step"),
        ("* | a s! | t", "do.2", "it cannot go on at 'do.2'; the steps are from.0 (select, line 4), "),
        ("* | a s! | t", "other:do.0", "it cannot go on at 'other:do.0'"),
        ("* | a s! | t", ["do.0", "do.1"], "it can go on at one step"),
    ],
)
async def test_the_operator_chooses(project, before, addresses, runs):
    await fail(project, before)
    outcome = await again(project, "* | x y | t u", from_step=addresses)
    assert outcome == runs or (len(runs) > 10 and runs in outcome)


async def test_only_an_item_can_start_at_a_step(project):
    await project.flow("{ assert: 'False' }")
    _, [reason], kept = await replay(project, from_step="to")
    assert ("only an item" in reason, kept) == (True, 1)


CALLS = "| a @sub b | t", "| c @leaf d | u", "* | e s! f | v"


@pytest.mark.parametrize(
    ("after", "addresses", "runs"),
    [
        (("n a | m @sub b | t", "| @leaf d | u", "* | o e p s! f | v"), None, "p s! f v d u b t"),
        (("| a @sub @sub | t", *CALLS[1:]), None, "--from-step: main:do.0 (trace, line 4), main:do.1 (pipeline"),
        (("| a @sub @sub | t", CALLS[1], "* | e f | v"), ["main:do.2", "do.1"], "f v d u t"),
        (("| a @leaf b | t", *CALLS[1:]), None, "no longer calls 'sub'"),
        (("| b @sub a | t", *CALLS[1:]), None, "now come after"),
        ((CALLS[0], "| c e s! f d | u"), None, "is gone"),
        ((CALLS[0], "| c e s! f d | u"), "sub:do.2", "s! f d u b t"),
    ],
)
async def test_it_comes_back_through_each_call(project, after, addresses, runs):
    await fail(project, *CALLS)
    outcome = await again(project, *after, from_step=addresses)
    assert outcome == runs or (outcome.startswith("it was set aside") and runs in outcome)


async def test_what_the_caller_has_had_it_does_not_get_again(project):
    await fail(project, "| @sub b | t", "* | a | u s!")
    assert await again(project, "| @sub b | t", "* | a n | u s!") == "n s!"


async def test_a_mend_that_fails_still_leads_to_the_one_task(project):
    await fail(project, "* | a | t s!")
    assert await again(project, "* | a m n! | t s!", mended=False) == "m"
    assert await again(project, "* | o a m n! | s! t") == "n! s!"


async def test_a_replay_that_fails_again_is_placed_by_the_steps_that_it_failed_in(project):
    await fail(project, "* | a s! b r! | t")
    assert await again(project, "* | n a edited b r! | t", mended=False) == "edited b"
    assert await again(project, "* | a edited b r! | t") == "r! t"


@pytest.mark.slow
@pytest.mark.parametrize(("last", "runs", "kept"), [("* | n a s! b | t", "s! b t", 0), ("* | a b | t", "", 1)])
async def test_an_edit_between_the_replay_and_its_run(project, last, runs, kept):
    await fail(project, "* | a s! b | t")
    project.config(config("* | m o a s! b | t"))
    project.write("trace", "")
    project.cli("dead", "replay", "--all")
    dead = (await project.settle(config(last))).dead
    assert (traced(project), len(dead)) == (runs, kept)
    if kept:
        assert "--from-step" in dead[0].error.message
        project.cli("dead", "replay", "--all", "--from-step", "do.1")
        assert (await project.settle(config("* | n a b | t"))).dead == []
        assert traced(project) == "b t"


@pytest.mark.slow
async def test_the_command_lists_the_addresses_and_keeps_the_letter(project):
    letter = await fail(project, "* | a s! b | t")
    project.config(config("* | a b | t"))
    refusal = project.cli("dead", "replay", letter.id, code=1).stderr
    assert "do.1 (trace, line 4), to (every `to` task), to.0 (trace, line 4)" in refusal
    assert [kept["id"] for kept in project.dead()] == [letter.id]
    project.cli("dead", "replay", letter.id, "--from-step", "do.1", "--data", '{"seen": []}')
    project.run_until_idle()
    assert (traced(project), project.dead()) == ("a b t", [])


async def test_layout_comments_and_tuning_are_no_edits(project):
    before = "{ select: '$[*]' }, { script: 'return obj * 2' }, { script: 'return obj / config.by' }"
    await project.flow(before, [3], head="config: { by: 0 }", options=GO_ON)
    after = f"""
    config: {{ by: 2 }}
    pipelines:
      - id: main
        do:
          - select: $[*]
          # Twice as many.
          - retries: 2
            script: |
              # Not three times.
              return obj  *  2
          - x-note: halves
            Script: >
              return obj
              / config.by
        to: {OUT}
    """
    assert await replay(project, after) == ([3], [], 0)


async def test_an_item_does_not_make_a_list_of_all_by_itself(project):
    await project.flow("{ select: '$[*]' }, { assert: obj }", [0, 1], options=GO_ON)
    after = f"pipelines: [{{ id: main, do: [{{ select: '$[*]' }}, {{ assert: 'True' }}, collect], to: [{OUT}] }}]"
    _, [reason], kept = await replay(project, after)
    assert ("`collect`" in reason, kept) == (True, 1)


async def test_a_letter_holds_a_few_bytes_of_each_step_and_none_of_its_text(project):
    project.env["API_TOKEN"] = "from-the-environment"
    more = ", ".join(f"{{ log: 'written-out-{n} ${{API_TOKEN}}' }}" for n in range(20))
    sizes = []
    for later in "", more:
        flow = await project.flow(f"{{ select: '$[*]' }}, {{ assert: obj }}, {later}", [0], options=GO_ON)
        sizes.append(len(stored := pack_letter(flow.dead[-1])))
        assert not re.search(b"written-out|environment|API_TOKEN", stored)
    assert 0 < sizes[1] - sizes[0] < 20 * 12


async def as_in_the_first_release(project):
    async with project.inside() as inside:
        [letter] = await inside.dead()
        await DeadLetterOffice(inside.control).drop(Selection(all=True))
        resume = letter.message.envelope.resume
        refs = tuple(StepRef(step.pipeline, step.address, step.task) for step in resume.steps)
        resume = replace(resume, steps=refs, layout=None, reader_input=None)
        message = replace(letter.message, envelope=replace(letter.message.envelope, resume=resume))
        await inside.engine.host.data.backend.dead_letters.add(replace(letter, message=message))


async def test_a_letter_with_no_outline_goes_by_position_and_task(project):
    await fail(project, "* | a s! b | t")
    await as_in_the_first_release(project)
    assert "is now 'other'" in await again(project, "* | a Other b | t")
    assert await again(project, "* | n a s! b | t") == "a s! b t"


async def test_ids_stay_when_a_call_and_a_step_have_moved_and_no_other_step_takes_them(project):
    def with_steps(main="", sub="", mended=False):
        return f"""
        config: {{ mended: {json.dumps(mended)} }}
        pipelines:
          - {{ id: main, when: [{{ queue: in }}], do: [{main} {{ pipeline: sub }}] }}
          - id: sub
            {GO_ON[:-1]}
            do: [{{ select: '$[*]' }}, {sub} {{ publish: a, await: true }}, {{ select, id: '#{{itemId}}' }}, {OUT},
                 {{ publish: a }}]
            error: [{{ select, id: '#{{itemId}}' }}, {OUT}]
          - when: [{{ queue: a }}]
            do: [{{ select, sent: '#{{messageId}}' }}, {OUT}, {{ assert: config.mended }}]
        """

    async def replay_main(text):
        (project.path / "out.jsonl").unlink()
        async with project.inside(text) as inside:
            assert (await DeadLetterOffice(inside.control).replay(Selection(pipeline="main")))["count"] == 1
            await inside.idle()
        return project.lines("out.jsonl")

    first = (await project.settle(with_steps(sub="log, log, log,"), [{}])).outputs
    assert await replay_main(with_steps("log,", "log,")) == first
    *same, later = await replay_main(with_steps("log, log,", mended=True))
    assert same == first
    assert later != first[0]
