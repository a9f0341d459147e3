"""Where a first look could mislead."""

import json
import re

import pytest
from playwright.async_api import expect

from tests.console.conftest import ORDERS
from tests.console.test_flow import chains
from tests.support.postgres import postgres_url  # noqa: F401
from tests.support.rabbitmq import rabbitmq  # noqa: F401
from tests.support.waiting import eventually

pytestmark = pytest.mark.asyncio(loop_scope="module")

UNTIL_GO = "{ command: sh, args: [-c, 'until [ -e go ]; do sleep 0.05; done'] }"
IN_VIEW = """nodes => nodes.map(node => {
    const [a, b] = [node, node.closest(".canvas")].map(each => each.getBoundingClientRect());
    return a.left >= b.left && a.right <= b.right && a.top >= b.top && a.bottom <= b.bottom;
})"""
ROWS = """
pipelines:
  - id: rows
    when: [{ queue: orders }]
    continueOnError: true
    from: [{ readfile: rows.csv, format: csv }]
    do: [{ select, id: "#{id}", count: "#{count|int}" }]
    to: [{ file: out.jsonl, append: true }]
"""


async def left_of(*locators):
    return [(await each.bounding_box())["x"] for each in locators]


async def test_readers_follow_from_a_store_and_a_wildcard_from_a_topic(console, page):
    config = """
    services: { shelf: { type: sqlite } }
    pipelines:
      - { id: writer, when: [{ queue: order.new }], to: [{ store: shelf }] }
      - { id: loader, when: [{ queue: "order.*" }], do: [{ load: shelf, key: a }] }
      - { id: binder, when: [{ queue: other }], do: [{ log: "#{shelf:a}" }] }
    """
    await console.open("flow", config)
    await page.get_by_role("link", name="shelf").first.click()
    nodes = [page.locator(".node", has_text=name) for name in ("writer", "shelf", "loader", "binder")]
    await expect(nodes[1]).to_have_count(1)
    writer, shelf, *readers = await left_of(*nodes)
    assert writer < shelf < min(readers)
    await page.get_by_role("link", name="order.new").click()
    await expect(page.locator(".node.pipeline")).to_have_count(2)
    await expect(nodes[2]).to_be_visible()


async def test_messages_that_were_left_behind_or_deferred_show_and_can_be_moved_or_purged(console, page, project):
    await console.open("pipelines", f"{ORDERS}  - {{ id: idle, when: [{{ queue: orders }}] }}\n")
    for name in "orders", "idle":
        console.daemon.api("POST", f"pipelines/{name}/pause")
    console.publish({"amount": 1}, {"amount": 2})
    console.daemon.api("POST", "topics/orders?defer=3600", {})
    await expect(console.rows.first).to_contain_text(re.compile("21"))
    console.edit("id: idle,", "id: idle, disabled: true,")
    console.edit("id: orders", "id: renamed")
    await console.go("flow")
    await expect(page.locator(".figure", has_text="Backlog")).to_contain_text("4")
    removed = page.locator(".notice", has_text="orders is removed, and left 2 messages and 1 deferred message behind")
    await removed.get_by_role("button", name="Move").click()
    await console.dialog.get_by_label("To").select_option("renamed")
    await console.press("Move")
    await eventually(lambda: len(project.lines("out.jsonl")) == 2)
    await page.locator(".notice", has_text="idle is disabled").get_by_role("button", name="Purge").click()
    await console.press("Purge")
    await expect(page.locator(".notices")).to_be_empty()
    await expect(page.locator(".node.pipeline", has_text="renamed")).to_contain_text("1 deferred")


async def test_fit_shows_all_and_a_search_shows_what_it_found_on_a_phone(console, page):
    config = json.loads(chains(3, 10))
    config["pipelines"][-1]["name"] = "The last"
    await console.open("flow", json.dumps(config))
    await console.press("Fit")
    assert all(await page.locator(".node").evaluate_all(IN_VIEW))
    await page.set_viewport_size({"width": 390, "height": 800})
    await page.get_by_role("searchbox").fill("chain2-step9")
    await expect(page.locator(".node.matched")).to_contain_text("The last")

    async def is_in_view():
        return await page.locator(".node.matched").evaluate_all(IN_VIEW) == [True]

    await eventually(is_in_view)


async def test_a_pipeline_that_is_only_called_stops_when_paused_and_its_calls_count(console, page, project):
    config = """
    pipelines:
      - { id: outer, when: [{ queue: orders }], do: [{ pipeline: inner }] }
      - { id: inner, to: [{ file: out.jsonl, append: true }] }
    """
    await console.open("pipelines/inner", config)
    await page.get_by_role("button", name="Pause").dblclick(delay=100)
    await expect(page.locator(".heading .badge")).to_have_text("paused")
    console.publish(1)
    await eventually(lambda: [run for run in console.daemon.api("GET", "runs").json["items"] if "waitingAt" in run])
    assert project.lines("out.jsonl") == []
    await console.press("Resume")
    await expect(page.locator(".figure", has_text="Completed since start").locator("strong")).to_have_text("1")
    assert project.lines("out.jsonl") == [1]


async def test_pausing_a_pipeline_that_answers_webhooks_warns_first(console, page):
    config = "services: { hook: { type: httplistener, responseBody: json } }\npipelines: [{ id: api, when: [hook] }]"
    await console.open("pipelines/api", config)
    await page.get_by_role("button", name="Pause").dblclick()
    await expect(console.dialog).to_contain_text("503")
    assert console.daemon.hook("", {}).status == 200
    await console.press("Pause")
    await expect(page.locator("main .notice")).to_contain_text("answered 503")


async def test_counts_follow_their_steps_through_an_edit(console):
    await console.open("pipelines/orders")
    console.publish({"amount": 1}, {})
    taken = console.rows.locator("td:nth-child(5)")
    await expect(taken).to_have_text(["2", "1", "1"])
    console.edit("    do:\n", "    do:\n      - { set: new, value: true }\n")
    await expect(taken).to_have_text(["0", "2", "1", "1"])


async def test_a_tap_keeps_its_items_and_tells_of_gaps(console, page):
    await console.open("pipelines/orders")
    tap, items = console.card("Live tap"), page.locator(".tapped details")
    await console.press("Start tap")
    await expect(tap).to_contain_text("listening")
    console.publish({"amount": 1})
    await expect(items).to_have_count(3)
    await tap.get_by_label("Step").select_option("do.1")
    await expect(items).to_have_count(1)
    console.edit("    do:\n", "    do:\n      - { set: new, value: true }\n")
    await expect(tap).to_contain_text("The config was loaded again")
    await expect(items).to_have_count(3)
    hide = "is => { Object.defineProperty(document, 'hidden', { value: is, configurable: true }); %s }"
    await page.evaluate(hide % "document.dispatchEvent(new Event('visibilitychange'))", True)
    console.publish({"amount": 2})
    await page.evaluate(hide % "document.dispatchEvent(new Event('visibilitychange'))", False)
    await expect(items).to_have_count(7)
    await console.press("Invoke")
    await console.dialog.get_by_role("textbox").fill('{"amount": 3}')
    await console.press("Invoke")
    await page.mouse.move(0, 0)
    await expect(items).to_have_count(11)


async def test_publish_remembers_its_queue_service(console, page):
    config = """
    services: { other: { type: inmemoryqueue } }
    pipelines: [{ id: a, when: [{ queue: in }] }, { id: b, when: [{ service: other, topic: in }] }]
    """
    await console.open("flow", config)
    await console.press("Publish")
    await console.dialog.get_by_label("Topic").fill("in")
    await console.dialog.get_by_label("Queue").select_option("other")
    await console.press("Publish")
    await expect(console.dialog).to_have_count(0)
    await console.press("Publish")
    await expect(console.dialog.get_by_label("Queue")).to_have_value("other")


async def test_a_list_keeps_its_ticks_and_its_place_and_the_bar_shows_a_refused_edit(console, page):
    await console.open("dead-letters")
    console.publish(*({"n": n} for n in range(120)))
    await page.get_by_role("searchbox").fill("amount")
    await expect(page).to_have_url(re.compile("q=amount"))
    await expect(page.locator("footer")).to_contain_text("of 120")
    await console.rows.first.get_by_role("checkbox").check()
    await console.press("Next")
    await expect(page.locator("footer")).to_contain_text("51–100")
    await expect(page.get_by_role("button", name="Drop 1 selected")).to_be_visible()
    await page.go_back()
    await expect(console.rows.first.get_by_role("checkbox")).to_be_checked()
    await page.go_forward()
    await expect(page.locator("footer")).to_contain_text("51–100")
    await console.rows.last.get_by_role("link").click()
    await page.locator(".crumb").click()
    await expect(page.get_by_role("searchbox")).to_have_value("amount")
    await expect(page.locator("footer")).to_contain_text("51–100")
    await expect(console.rows.last).to_be_in_viewport()
    console.edit("|number", "|nmber")
    await expect(page.locator(".bar").get_by_text("Edit refused")).to_be_in_viewport()
    await expect(page.locator(".bar")).not_to_contain_text("Ready")


async def test_drop_all_takes_only_what_was_just_typed(console, page):
    await console.open("dead-letters")
    console.publish({"name": "keep"}, {"name": "lose"})
    await expect(console.rows).to_have_count(2)
    await page.evaluate("""() => {
        const box = document.querySelector("input[type=search]");
        box.value = "lose";
        box.dispatchEvent(new Event("input"));
        [...document.querySelectorAll("button")].find(each => each.textContent === "Drop all").click();
    }""")
    await expect(console.dialog).to_contain_text("Drop 1 dead letter?All that match “lose”")
    await console.press("Drop")
    await eventually(lambda: [letter["data"] for letter in console.dead()] == [{"name": "keep"}])


async def test_the_assert_that_failed_stays_marked_when_a_line_is_added_above(console):
    steps = "      - assert: obj.first\n      - assert: obj.second\n"
    await console.open("dead-letters", f"pipelines:\n  - id: orders\n    when: [{{ queue: orders }}]\n    do:\n{steps}")
    console.publish({"first": True, "second": False})
    await console.rows.click()
    console.edit("    do:\n", "    do:\n      - log\n")
    await expect(console.marked_line).to_have_attribute("data-line", "7")
    await expect(console.marked_line).to_contain_text("obj.second")


async def test_an_unreadable_row_is_mended_with_its_header_a_draft_and_a_dry_run(console, page, project):
    project.write("rows.csv", "id,count\na,1\nb,2,3\n")
    project.env["FOOPIPES_ADMIN_TOKEN"] = "the-same-after-a-restart"
    await console.open("dead-letters", ROWS)
    console.publish({})
    await expect(console.rows).to_contain_text("rows.csv, line 3")
    await console.rows.click()
    await expect(console.card("Header")).to_contain_text("id, count")
    await console.press("Edit and replay")
    await console.dialog.get_by_role("textbox").fill('"b,2"')
    await page.keyboard.press("Escape")
    await page.reload()
    await console.press("Edit and replay")
    await expect(console.dialog.get_by_role("textbox")).to_have_value('"b,2"')
    await console.press("Dry run")
    await expect(console.dialog.locator("summary", has_text="select")).to_contain_text('{"id":"b","count":2}')
    assert (len(console.dead()), len(project.lines("out.jsonl"))) == (1, 1)
    await console.dialog.get_by_role("textbox").fill('"b,many"')
    await console.press("Replay")
    await expect(page.locator(".heading .badge")).to_have_text("1 item failed")
    await expect(page.locator("main .notice.bad")).to_contain_text("many")


async def test_a_pipelines_page_tries_data_and_shows_what_leaves_each_step(console, project):
    await console.open("pipelines/orders")
    await console.press("Invoke")
    await console.dialog.get_by_role("textbox").fill('{"amount": "12345678901234567890"}')
    await console.press("Dry run")
    await expect(console.dialog.locator("summary")).to_contain_text(['"seen":true', '"total":12345678901234567890', ""])
    await expect(console.dialog).to_contain_text("Would append to")
    assert project.lines("out.jsonl") == []


async def test_what_is_on_the_screen_can_be_searched_for(console, page):
    config = """
    pipelines:
      - id: p1
        name: Big orders
        when: [{ queue: orders }]
        do: [{ abort: not ours, if: obj.theirs }, { assert: "obj.a > 0" }]
      - { id: p2, when: [{ queue: other }] }
    """
    await console.open("runs", config)
    console.publish({"theirs": True}, {"theirs": False, "a": 0})
    console.publish({}, topic="other")
    [letter] = await eventually(console.dead)
    failed_at = await page.evaluate("time => new Date(time).toLocaleString('sv')", letter["time"])
    for view, wanted in {
        "runs": {"Big orders": 2, "not ours": 1, letter["error"]["type"]: 1, "a > 0": 1, failed_at[:10]: 3},
        "dead-letters": {"Big orders": 1, letter["error"]["type"]: 1, "a > 0": 1, failed_at: 1, failed_at[11:16]: 1},
    }.items():
        for text, count in wanted.items():
            await console.go(f"{view}?q=nothing-has-this")
            await expect(console.rows).to_have_count(0)
            await page.get_by_role("searchbox").fill(text)
            await expect(console.rows).to_have_count(count)


async def test_a_run_that_hangs_shows_its_step_and_then_its_end(console, page, project):
    await console.open("runs?status=running", f"pipelines: [{{ when: [{{ queue: orders }}], do: [log, {UNTIL_GO}] }}]")
    console.publish({})
    await console.rows.click()
    await expect(console.card("Details")).to_contain_text("Now atcommand")
    await expect(console.rows.filter(has_text="command")).to_contain_text("here since")
    await page.go_back()
    await console.rows.filter(has_text="at command").hover()
    project.write("go", "")
    await expect(console.rows).to_contain_text("completed")


async def test_an_order_is_drawn_as_a_tree(console, page):
    config = """
    pipelines:
      - id: intake
        when: [{ queue: orders }]
        correlate: "#{id}"
        to: [{ publish: bill }, { publish: ask, defer: 1d }]
      - { id: billing, when: [{ queue: bill }], do: [{ assert: obj.total > 0 }] }
      - { id: survey, when: [{ queue: ask }] }
    """
    await console.open("trace", config)
    console.publish({"id": 4711, "total": 0}, {"id": 4712, "total": 1})
    await page.get_by_role("searchbox").fill("4711")
    lines = page.locator(".tree > li")
    await expect(lines).to_contain_text(["completedintake", "failedbilling", "dead letter", "deferredask, for survey"])
    assert await lines.evaluate_all("lines => lines.map(line => line.ariaLevel)") == ["1", "2", "3", "2"]
    await lines.nth(2).get_by_role("link").click()
    await expect(console.card("Details")).to_contain_text("Trace4711")


@pytest.mark.parametrize("kind", ["rabbitmq", "postgres"])
async def test_a_letter_from_one_replica_is_mended_in_the_console_of_another(console, page, project, request, kind):
    url = request.getfixturevalue("rabbitmq").url if kind == "rabbitmq" else request.getfixturevalue("postgres_url")
    config = f'services: {{ queue: {{ type: {kind}, url: "{url}", group: console }} }}{ORDERS}'
    project.config(config.replace("    do:", '    correlate: "#{id}"\n    do:'))
    other = project.start(data_dir="other")
    other.api("POST", "topics/orders?await=true", {"id": 7})
    await console.open("dead-letters", (project.path / "foopipes.yml").read_text())
    await console.rows.click()
    await console.press("Edit and replay")
    await console.dialog.get_by_role("textbox").fill('{"id": 7, "amount": 1}')
    await console.press("Replay")
    await expect(page.locator(".heading .badge")).to_have_text("completed")
    assert (len(project.lines("out.jsonl")), other.api("GET", "dead-letters").json["total"]) == (1, 0)
    if kind == "postgres":
        await console.go("trace?q=7")
        await expect(page.locator(".tree > li")).to_contain_text(["failed", "was replayed", "completed"])


async def test_a_list_that_is_scrolled_and_left_within_one_frame_keeps_its_place(console, page):
    await console.open("dead-letters")
    console.publish(*({"n": n} for n in range(60)))
    await expect(page.locator("footer")).to_contain_text("of 60")
    await expect(console.rows.last).not_to_be_in_viewport()
    await console.rows.last.get_by_role("link").evaluate("link => { link.scrollIntoView(); link.click(); }")
    await page.locator(".crumb").click()
    await expect(page.locator("footer")).to_contain_text("of 60")
    await expect(console.rows.last).to_be_in_viewport()
