"""Finding what failed, and putting it right."""

import re
import signal

import pytest
from playwright.async_api import expect

from tests.support.waiting import eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_a_failed_record_is_found_the_config_corrected_and_its_replay_completes(console, page, project):
    await console.open()
    console.publish({"id": 7, "sum": "12.5"})
    await page.get_by_role("link", name="orders").filter(has_text="1 dead").click()
    await page.get_by_role("link", name="Failed since start").click()
    await console.rows.filter(has_text="amount").click()
    await expect(console.marked_line).to_contain_text("#{amount|number}")
    await expect(console.marked_line).to_have_attribute("data-line", "6")
    await page.get_by_role("link", name="Find its dead letters").click()
    await console.rows.filter(has_text='"sum"').click()
    await expect(console.card("Data")).to_contain_text('"sum": "12.5"')

    console.edit("#{amount|number}", "#{sum|nmber}")
    await expect(page.locator(".notices")).to_contain_text("foopipes.yml:6:")
    console.edit("nmber", "number")
    await expect(console.marked_line).to_contain_text("#{sum|number}")
    await expect(page.locator(".notices")).to_be_empty()

    await console.press("Replay")
    await expect(page.get_by_text("completed", exact=True)).to_be_visible()
    [run] = console.daemon.api("GET", "runs?ql=status==completed").json["items"]
    await expect(page).to_have_url(re.compile(f"runs/{run['id']}$"))
    assert project.lines("out.jsonl") == [{"id": 7, "sum": "12.5", "seen": True, "total": 12.5}]
    assert console.dead() == []


async def test_no_line_is_marked_once_an_edit_has_replaced_the_step(console):
    await console.open("dead-letters")
    console.publish({})
    await console.rows.click()
    await expect(console.marked_line).to_have_count(1)
    console.edit('{ set: total, value: "#{amount|number}" }', "log")
    await expect(console.card("Config")).to_contain_text("cannot be found among these lines")
    await expect(console.marked_line).to_have_count(0)


async def test_a_failure_in_a_called_pipeline_marks_the_line_in_that_pipeline(console):
    config = """
    pipelines:
      - { id: outer, when: [{ queue: orders }], do: [{ pipeline: inner }] }
      - id: inner
        do:
          - assert: obj.paid
    """
    await console.open("dead-letters", config)
    console.publish({})
    await console.rows.click()
    await expect(console.marked_line).to_contain_text("assert: obj.paid")


async def test_an_edit_changes_nothing_but_what_was_typed(console, page, project):
    await console.open("dead-letters")
    exact = '{"id":123456789012345678901234567890,"7":1.0,"data":{"2":[],"1":"\\"{"},"amount":"x"}'
    console.publish(exact.encode())
    await expect(console.rows).to_contain_text([exact])
    await console.rows.click()
    await expect(console.card("Data")).to_contain_text('"id": 123456789012345678901234567890')
    await console.press("Edit and replay")
    field = page.get_by_label("Data (JSON)")
    shown = await field.input_value()

    await field.fill(shown.replace('"x"', "x"))
    await console.press("Replay")
    await expect(console.dialog).to_contain_text("This is not JSON")
    await expect(field).to_have_value(shown.replace('"x"', "x"))

    await field.fill(shown.replace('"x"', "9007199254740993"))
    await console.press("Replay")
    await eventually(lambda: project.lines("out.jsonl"))
    assert (project.path / "out.jsonl").read_text().startswith(exact.replace('"x"}', "9007199254740993,"))


async def test_edited_bytes_are_replayed_as_bytes(console, page):
    config = "pipelines: [{ when: [{ queue: in }], do: [parsejson], to: [{ file: out.jsonl, append: true }] }]"
    await console.open("dead-letters", config)
    console.daemon.api("POST", "topics/in", b"[1,", {"Content-Type": "application/octet-stream"})
    await console.rows.click()
    await console.press("Edit and replay")
    await page.get_by_label("Data (JSON)").fill('"[1,"')
    await console.press("Replay")
    [letter] = await eventually(lambda: [letter for letter in console.dead() if letter["replays"]])
    assert (letter["binary"], letter["data"]) == (True, "[1,")


async def test_dropping_many_asks_first_and_takes_only_those_selected(console):
    await console.open("dead-letters")
    console.publish({"n": 1}, {"n": 2}, {"n": 3})
    await expect(console.rows).to_have_count(3)
    for n in 1, 3:
        await console.rows.filter(has_text=f'{{"n":{n}}}').get_by_role("checkbox").check()
    await console.press("Drop 2 selected")
    await console.press("Cancel")
    assert len(console.dead()) == 3
    await console.press("Drop 2 selected")
    await console.press("Drop")
    await expect(console.rows).to_have_count(1)
    assert [letter["data"] for letter in console.dead()] == [{"n": 2}]


async def test_dropping_all_spares_what_the_search_hides_and_what_arrives_during_the_question(console, page):
    await console.open("dead-letters")
    console.publish({"shop": 'a "*" b'}, {"shop": 'a "other" b'})
    await expect(console.rows).to_have_count(2)
    await page.get_by_role("searchbox").fill("*")
    await expect(console.rows).to_have_count(1)
    await console.press("Drop all")
    await expect(console.dialog).to_contain_text("Drop 1 dead letter?")
    console.publish({"shop": "late *"})
    await eventually(lambda: len(console.dead()) == 3)
    await console.press("Drop")
    await expect(console.dialog).to_have_count(0)
    assert [letter["data"]["shop"] for letter in console.dead()] == ['a "other" b', "late *"]


async def test_replaying_all_takes_every_page(console, page, project):
    await console.open("dead-letters")
    console.publish(*({"sum": n} for n in range(60)))
    await expect(page.get_by_text("1–50 of 60")).to_be_visible()
    await console.press("Next")
    await expect(console.rows).to_have_count(10)
    console.edit("amount", "sum")
    await eventually(lambda: "reloaded" in console.daemon.log)
    await console.press("Replay all")
    await expect(console.dialog).to_contain_text("Replay 60 dead letters?")
    await console.press("Replay")
    await eventually(lambda: len(project.lines("out.jsonl")) == 60)
    await expect(page.get_by_text("No dead letters", exact=True)).to_be_visible()


async def test_a_letter_that_cannot_be_replayed_says_why(console, page):
    await console.open("dead-letters")
    console.publish({})
    await expect(console.rows).to_have_count(1)
    console.edit("id: orders", "id: renamed")
    await eventually(lambda: "reloaded" in console.daemon.log)
    await console.press("Replay all")
    await expect(console.dialog).to_be_visible()
    await console.press("Replay")
    await expect(page.get_by_role("alert")).to_contain_text("was removed, renamed or disabled")
    await console.rows.click()
    await console.press("Drop")
    await console.press("Drop")
    await expect(page.get_by_text("No dead letters", exact=True)).to_be_visible()


IMPORT = """
pipelines:
  - id: import
    when: [{ queue: orders }]
    continueOnError: true
    from: [{ readfile: rows.csv, format: csv }]
    do:
      - { set: twice, value: "#{twice?}x" }
      - { assert: obj.name }
      - { set: seen, value: true }
    to: [{ file: out.jsonl, append: true }]
"""


async def test_a_step_is_chosen_where_an_edit_has_taken_the_one_that_failed(console, page, project):
    project.write("rows.csv", "sku;name\na;\n")
    await console.open("dead-letters", IMPORT)
    console.publish({})
    await console.rows.click()
    await expect(console.card("Details")).to_contain_text("do.1 · assert")
    console.edit("      - { assert: obj.name }\n", "")
    console.daemon.process.send_signal(signal.SIGHUP)
    await expect(console.card("Details")).to_contain_text("A step that you choose")
    await console.press("Replay")
    await expect(console.dialog).to_contain_text("that step is gone")
    await console.press("Replay")
    await expect(console.dialog.get_by_role("alert")).to_contain_text("it was set aside at step do.1")
    await page.get_by_label("Go on at").select_option("do.1")
    await console.press("Replay")
    await expect(page.get_by_text("completed", exact=True)).to_be_visible()
    assert (project.lines("out.jsonl"), console.dead()) == ([{"sku": "a", "name": "", "twice": "x", "seen": True}], [])


@pytest.mark.parametrize(
    ("row", "mended"), [(b"a;b;c", '"a;Café"'), (b"a;\xe9", '"a;Café"'), (b"a;\xe9", '{"sku": "a", "name": "Café"}')]
)
async def test_a_row_is_mended_as_text_or_as_an_object(console, page, project, row, mended):
    project.write("rows.csv", b"sku;name\n" + row)
    await console.open("dead-letters", IMPORT)
    console.publish({})
    await console.rows.click()
    await console.press("Edit and replay")
    await page.get_by_label("Data (JSON)").fill('"a;b;c;d"')
    await console.press("Replay")
    await expect(console.dialog).to_contain_text("line 2 has 4 values")
    await page.get_by_label("Data (JSON)").fill(mended)
    await console.press("Replay")
    await expect(page.get_by_text("completed", exact=True)).to_be_visible()
    assert project.lines("out.jsonl") == [{"sku": "a", "name": "Café", "twice": "x", "seen": True}]
