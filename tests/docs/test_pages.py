# ruff: noqa: F811
"""What the manual prints is run as it is printed."""

import json
import re
import shutil
import subprocess
import sys

import pytest
import trustme

from foopipes.config.definitions import SECTIONS, PipelineOptions, StepOptions, TriggerOptions
from foopipes.config.shapes import fields_of
from foopipes.config.sources import TOP_LEVEL_KEYS
from foopipes.core.documents import Address
from tests.support.examples import ROOT
from tests.support.pages import Reader, blocks
from tests.support.web import Reply, web  # noqa: F401

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
CONFIGS = {
    f"{page}-{number}": text
    for page in PAGES
    for number, (language, text) in enumerate(blocks(page))
    if language == "yaml"
    and re.search(r"^pipelines:|^services:\n.*\n?.*\btype:", text, re.MULTILINE)
    and not text.startswith("# broken.yml")
    and page != "docs/cookbook.md"  # which has tests of its own
}
BINDINGS = (ROOT / "docs/bindings.md").read_text()
BINDING_ROWS = re.findall(r"^\| `([^`]*#\{[^`]*)` \| (?:`([^`]*)`|fails) \|", BINDINGS, re.MULTILINE)


def config_with(page, words):
    return next(text for language, text in blocks(page) if language == "yaml" and words in text)


@pytest.mark.parametrize("name", CONFIGS)
def test_every_whole_config_loads(project, name):
    """The reader is taken to have the variables, secrets, certificates, plugins and modules that it names."""
    text = re.sub(r"\$\{file:[^}]*\}", "${file:secret}", CONFIGS[name])
    project.write("secret", "anything")
    for variable in re.findall(r"\$\{(\w+)\}", text):
        scheme = (
            "amqp" if re.search(f"rabbitmq.*{variable}", text) else "postgresql" if "DATABASE" in variable else "https"
        )
        project.env[variable] = f"{scheme}://example.com" if variable.endswith("URL") else "anything"
    for file in re.findall(r"caCerts: (\w[\w./-]*)", text):
        project.write(file, trustme.CA().cert_pem.bytes())
    for module, function in re.findall(r"module: (\w+)(?:, function: (\w+))?", text):
        project.write(f"modules/{module}.py", f"def {function or 'main'}(data, context): ...")
    loaded = project.load(text)
    assert loaded.pipelines or any(service.position for service in loaded.services.values())


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("curl"), reason="the tutorial uses curl")
def test_the_tutorial_works_as_printed(project):
    reader = Reader(project)
    reader.follow("docs/tutorial.md")
    assert reader.daemon.stop() == 0
    assert "5 tea to SE" in reader.daemon.log
    assert project.dead() == []


def test_the_errors_of_a_broken_config_are_as_printed(project):
    reader = Reader(project)
    reader.follow("docs/config.md")
    assert reader.commands


def test_the_python_example_prints_what_the_page_says():
    (_, code), (_, printed) = blocks("docs/python.md")
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == printed


@pytest.mark.parametrize(("written", "result"), BINDING_ROWS, ids=[written for written, _ in BINDING_ROWS])
async def test_a_binding_gives_what_the_page_says(project, written, result):
    data = json.loads(blocks("docs/bindings.md")[0][1])
    value = json.dumps(written.replace("\\|", "|"))
    flow = await project.flow(f"{{ select, value: {value} }}", data)
    assert (flow.outputs, len(flow.dead)) == (([{"value": json.loads(result)}], 0) if result else ([], 1))


def test_no_example_of_a_binding_escapes_that_test():
    assert len(BINDING_ROWS) == len(re.findall(r"^\| `[^`]*#\{", BINDINGS, re.MULTILINE)) > 0


async def test_the_first_pipelines_fetch_images_store_orders_and_move_the_cursor(project, web):
    order = {"id": 7, "updated": 5, "images": [{"url": f"{web.url}/a", "name": "a.png"}]}
    web.on("/orders", Reply({"orders": [order]}, headers={"Content-Type": "application/json"}))
    web.on("/a", Reply(b"image"))
    config = config_with("docs/pipelines.md", "id: images").replace("https://example.com", web.url)
    async with project.inside(config, mode="until-idle") as inside:
        await inside.idle()
        state = inside.engine.project.services["state"].service
        assert (await state.get(Address("7", index="orders")), await state.get(Address("since"))) == (order, 5)
    assert (project.path / "images/a.png").read_bytes() == b"image"


async def test_the_import_sets_one_row_aside(project):
    project.write("inbox/a.csv", "sku,count\na,1\nb,many\nc,3\n")
    flow = await project.settle(config_with("docs/pipelines.md", "id: import"), {"name": "a.csv"}, topic="import")
    assert project.lines("stock.jsonl") == [{"sku": "a", "count": 1}, {"sku": "c", "count": 3}]
    assert ([letter.reason for letter in flow.dead], flow.records[0].status) == (["item"], "completed")


def test_every_key_of_the_language_is_on_its_page():
    groups = (PipelineOptions, StepOptions, TriggerOptions)
    keys = {
        "pipelines": [*SECTIONS, *(f.keys[0] for g in groups for f in fields_of(g).values())],
        "config": TOP_LEVEL_KEYS,
    }
    for page, wanted in keys.items():
        code = " ".join(re.findall(r"`[^`\n]+`", (ROOT / f"docs/{page}.md").read_text()))
        assert [key for key in wanted if not re.search(rf"`{key}`|\b{key}:", code)] == []


async def test_the_broker_that_the_page_on_plugins_writes_carries_messages(project):
    project.write("plugins/lists.py", next(code for _, code in blocks("docs/plugins.md") if "BrokerService" in code))
    config = """
        plugins: [lists]
        services: { bus: { type: lists, url: "list://localhost", group: shop } }
        pipelines:
          - { id: send, when: [{ queue: in }], to: [{ publish: on, service: bus }] }
          - { id: take, when: [{ service: bus, topic: on }], to: [{ file: out.jsonl, append: true }] }
    """
    assert sorted((await project.settle(config, 1, 2, 3)).outputs) == [1, 2, 3]
