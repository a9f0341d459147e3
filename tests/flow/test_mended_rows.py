"""A row that could not be read is parsed again when it is replayed."""

import base64

import pytest

from tests.flow.test_replay_after_edits import as_in_the_first_release
from tests.flow.test_set_aside import GO_ON, OUT, replay
from tests.support.web import Reply, Web

CSV = "{ readfile: rows, format: csv }"
BAD = "sku;name\na;Mat\nb;Rug; red\n"
MENDED, RUG = 'b;"Rug; red"', {"sku": "b", "name": "Rug; red"}


async def set_aside(project, content, steps=CSV, *bodies):
    project.write("rows", content if isinstance(content, bytes) else content.encode())
    flow = await project.flow(steps, *bodies, options=GO_ON)
    assert [letter.reason for letter in flow.dead] == ["item"]
    (project.path / "rows").unlink()
    return flow


def edit_config(project, old, new):
    text = (project.path / "foopipes.yml").read_text()
    assert old in text
    project.config(text.replace(old, new))


@pytest.mark.parametrize(
    ("content", "steps", "mended", "rows"),
    [
        (BAD, CSV, MENDED, [RUG]),
        (BAD, CSV, f"\ufeffsku;name\r\n{MENDED}\r\n", [RUG]),
        (BAD, CSV, {"as": "it is"}, [{"as": "it is"}]),
        (BAD, "{ readfile: rows }, parsecsv", MENDED, [RUG]),
        (BAD, "{ readfile: rows, format: text }, parsecsv", "b", [{"sku": "b", "name": ""}]),
        ("Stock\na|b\n1|2|3", CSV.replace("}", ", skipRows: 1, delimiter: '|' }"), "1,|2", [{"a": "1,", "b": "2"}]),
        ("sep=:\na:b\n1:2:3", CSV, "1:2", [{"a": "1", "b": "2"}]),
        ("a, b\n1, 2, 3", CSV, '1, "2, 3"', [{"a": "1", "b": "2, 3"}]),
        ("a,b\n1,2,\n3,4,5,", CSV, "3,4,", [{"a": "3", "b": "4"}]),
        ('a,b\n1,"x\n2,y\n', CSV, '1,"x"\n2,y', [{"a": "1", "b": "x"}, {"a": "2", "b": "y"}]),
        ('1\n{"a":\n', "{ readfile: rows, format: jsonl }", '{"a": [1]}', [{"a": [1]}]),
        ("oops\n", "{ readfile: rows, format: jsonl }", '"oops"', ["oops"]),
        (b"caf\xe9\n", "{ readfile: rows, format: lines }", "café\n", ["café"]),
        (b"caf\xe9\n", "{ readfile: rows }, lines", "café\nmore", ["café", "more"]),
    ],
)
async def test_it_is_read_as_a_part_of_its_file(project, content, steps, mended, rows):
    await set_aside(project, content, steps)
    assert await replay(project, None, mended) == (rows, [], 0)


@pytest.mark.parametrize("encoding", ["utf-8", "windows-1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("given_as", ["text", "bytes", "typed bytes"])
async def test_bytes_are_in_the_encoding_of_the_file_and_text_in_none(project, encoding, given_as):
    await set_aside(project, BAD.encode(encoding), f"{{ readfile: rows, format: csv, encoding: {encoding} }}")
    data = {"base64": base64.b64encode("b;Café".encode(encoding)).decode()} if given_as == "bytes" else "b;Café"
    assert await replay(project, None, data, given_as != "text") == ([{"sku": "b", "name": "Café"}], [], 0)


@pytest.mark.slow
async def test_the_command_takes_text_or_a_file_of_bytes(project):
    project.write("rows", (BAD + "c;;x\n").encode("utf-16-le"))
    flow = await project.flow("{ readfile: rows, format: csv, encoding: utf-16-le }", options=GO_ON)
    project.write("mended", "c;Cup".encode("utf-16-le"))
    assert "has 3 values" in project.cli("dead", "replay", flow.dead[0].id, "--data", '"b;c;d"', code=1).stderr
    project.cli("dead", "replay", flow.dead[0].id, "--binary", "--data", MENDED)
    project.cli("dead", "replay", flow.dead[1].id, "--binary", "--data", "@mended")
    project.run_until_idle()
    assert project.lines("out.jsonl")[1:] == [RUG, {"sku": "c", "name": "Cup"}]


async def test_setting_the_encoding_mends_a_row_that_did_not_decode_and_it_keeps_its_id(project):
    project.write("rows", "a\nCafé\n".encode("windows-1252"))
    note = "{ select, id: '#{itemId}', a: '#{a?}' }"
    options = f"{GO_ON} error: [{{ select, id: '#{{itemId}}' }}, {OUT}],"
    [failed] = (await project.flow(f"{CSV}, {note}", options=options)).outputs
    assert "line 2 is not utf-8 text" in (await replay(project))[1][0]
    edit_config(project, "format: csv", "format: csv, encoding: windows-1252")
    assert await replay(project) == ([{**failed, "a": "Café"}], [], 0)


@pytest.mark.parametrize(
    ("mended", "why"),
    [
        ("b;Rug; blue", "rows: line 3 has 3 values, but the header on line 1 has 2"),
        (f"{MENDED}\nc;1;2", "line 4 has 3 values"),
        ('b;"Rug', "the quote that opens on line 3 is never closed"),
        ("b,Rug", "line 3 looks separated by ',', but the file has ';'"),
        (" ;\n", "it holds no row"),
    ],
)
async def test_a_row_that_still_cannot_be_read_stays_a_letter(project, mended, why):
    await set_aside(project, BAD)
    outputs, [reason], kept = await replay(project, None, mended)
    assert (outputs, kept) == ([], 1)
    assert reason.startswith("the new data cannot be read: ")
    assert why in reason


async def test_a_row_of_a_response_keeps_its_charset_and_metadata(project):
    with Web() as web:
        web.on("/", Reply(BAD.encode(), headers={"Content-Type": "text/csv; charset=windows-1252"}))
        steps = f"{{ httpget: '{web.url}/', format: csv }}, {{ set: s, value: '#{{response.status}}' }}"
        await set_aside(project, "", steps)
    data = {"base64": base64.b64encode(b"b;Caf\xe9").decode()}
    assert await replay(project, None, data, True) == ([{"sku": "b", "name": "Café", "s": 200}], [], 0)


@pytest.mark.parametrize("mended", [MENDED, RUG])
async def test_into_puts_it_in_the_input_of_its_step(project, mended):
    await set_aside(project, BAD, "{ set: k, value: 2 }, { readfile: rows, format: csv, into: row }", {"n": 1})
    assert await replay(project, None, mended) == ([{"n": 1, "k": 2, "row": RUG}], [], 0)


async def test_into_keeps_the_bytes_that_its_step_was_given(project):
    steps = "{ readfile: rows }, { parsecsv, into: 'metadata:row' }, { file: '#{metadata:row.sku}' }, { select: n }"
    await set_aside(project, BAD, steps, {"n": 1})
    assert await replay(project, None, MENDED) == ([1], [], 0)
    assert (project.path / "b").read_text() == BAD


async def test_it_is_published_and_the_input_does_not_go_on_a_second_time(project):
    project.write("rows", BAD)
    config = f"""pipelines:
      - {{ id: main, when: [{{ queue: in }}], {GO_ON} to: [{{ file: inputs, append: true }}],
          do: [{{ readfile: rows, format: csv, publish: '#{{to}}', keepResult: false }}] }}
      - {{ when: [{{ queue: rows }}], to: [{OUT}] }}"""
    await project.settle(config, {"to": "rows"})
    assert await replay(project, None, MENDED) == ([RUG], [], 0)
    assert project.lines("inputs") == [{"to": "rows"}]


async def test_a_failure_of_its_publish_keeps_the_mended_row_and_reads_no_file(project):
    project.write("rows", "sku;name\nb;Rug; red\n")
    config = f"""pipelines:
      - {{ id: main, when: [{{ queue: in }}], {GO_ON} to: [{OUT}],
          do: [{{ readfile: rows, format: csv, publish: rows, await: true, retries: 1, retryInterval: 0s }}] }}
      - {{ when: [{{ queue: rows }}], do: [{{ assert: 'False' }}] }}"""
    await project.settle(config, {})
    project.write("rows", "sku;name\nc;Cup\n")
    assert await replay(project, None, MENDED) == ([], [], 2)
    assert await replay(project, config.replace("False", "True")) == ([RUG], [], 0)


async def test_a_mended_row_that_fails_later_is_an_item_like_any_other(project):
    await set_aside(project, 'a\n"1\n2\n', f"{CSV}, {{ assert: obj.a == 'x' }}")
    assert await replay(project, None, "1\n1") == ([], [], 2)
    edit_config(project, "'x'", "'1'")
    assert await replay(project) == ([{"a": "1"}] * 2, [], 0)


async def test_its_step_is_found_after_an_edit_or_chosen(project):
    project.write("rows", BAD + "c;;x\n")
    first, _ = (await project.flow(CSV, options=GO_ON)).dead
    edit_config(project, CSV, f"{{ assert: 'False' }}, {CSV}, {{ set: n, value: 1 }}")
    project.cli("dead", "replay", first.id, "--binary", "--data", MENDED)
    assert (await project.settle(None)).outputs == [{**RUG, "n": 1}]
    edit_config(project, "format: csv", "format: csv, into: row")
    assert "now needs its input" in (await replay(project, None, MENDED))[1][0]
    assert await replay(project, None, MENDED, from_step="do.2") == ([{**RUG, "n": 1}], [], 0)


async def test_a_row_that_was_read_in_a_callee_comes_back_through_its_caller(project):
    project.write("rows", BAD)
    config = f"""pipelines:
      - {{ id: sub, {GO_ON} from: [{CSV}] }}
      - {{ id: main, when: [{{ queue: in }}], do: [{{ pipeline: sub }}, {{ select: name }}], to: [{OUT}] }}"""
    await project.settle(config, {})
    assert await replay(project, None, MENDED) == (["Rug; red"], [], 0)


async def test_a_row_from_the_first_release_is_parsed_unless_that_takes_its_header(project):
    await set_aside(project, BAD)
    await as_in_the_first_release(project)
    assert "give the row as an object" in (await replay(project, None, MENDED))[1][0]
    assert await replay(project, None, RUG) == ([RUG], [], 0)
    await set_aside(project, "{oops", "{ readfile: rows, format: jsonl }")
    await as_in_the_first_release(project)
    assert await replay(project, None, '{"a": 1}') == ([{"a": 1}], [], 0)
