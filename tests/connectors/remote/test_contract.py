"""What every file service on another server does."""

import asyncio
import gzip
import hashlib
import io
import json
import random
import re

import openpyxl
import pytest

from foopipes.connectors.s3 import S3
from foopipes.connectors.sftp import Sftp
from foopipes.testing.store_contract import StoreContract
from tests.support.file_servers import SERVERS, shared_file_server
from tests.support.waiting import eventually, wait_until

WATCHER = "inbox: { type: filewatcher, service: far, path: in, archive: done, stableFor: 0.2s, interval: 0.2s, %s }"
IMPORT = '- { when: [inbox], from: [{ readfile: "#{path}", format: csv }], to: [{ file: out, append: true }] }'


def writing(*steps):
    return f"- {{ id: write, when: [{{ queue: in }}], to: [{', '.join(steps)}] }}"


class TestAsAStore(StoreContract):
    many = 120

    @pytest.fixture(params=SERVERS)
    def make_service(self, request):
        server = shared_file_server(request.param)
        written = server.arguments(server.new_place())
        arguments = {re.sub("[A-Z]", lambda c: f"_{c[0].lower()}", k): v for k, v in written.items() if k != "type"}
        return lambda: {"s3": S3, "sftp": Sftp}[request.param](**arguments)


async def test_files_are_written_in_each_format_and_read_back(far):
    rows = [{"id": n, "name": "Zoë"} for n in range(3)]
    steps = [f"{{ file: {name}, path: a/b, service: far }}" for name in ("all.csv", "all.xlsx", "all.csv.gz")]
    flow = await far.project.settle(
        far.text(f"""
            - when: [{{ queue: in }}]
              do: [{{ select: "$[*]" }}]
              to: [{", ".join(steps)}, {{ file: "#{{name}} + 100%? no#{{id}}.json", service: far }}]
              then: [{{ readfile: a/b/all.csv.gz, service: far, format: csv }}, {{ file: out.jsonl, append: true }}]
        """),
        rows,
    )
    assert flow.outputs == [{"id": str(n), "name": "Zoë"} for n in range(3)]
    assert far.get("a/b/all.csv") == gzip.decompress(far.get("a/b/all.csv.gz"))
    assert openpyxl.load_workbook(io.BytesIO(far.get("a/b/all.xlsx"))).active.max_row == 4
    assert json.loads(far.get("Zoë + 100%? no1.json")) == rows[1]
    assert len(far.names()) == 6


async def test_appends_keep_their_order_and_the_files_own_header(far):
    far.put("rows.csv", b"b;n\r\nx;old")
    far.put("theirs.jsonl.gz", gzip.compress(b"0"))
    steps = (
        f"{{ file: {name}, service: far, append: true }}" for name in ("rows.csv", "theirs.jsonl.gz", "new.csv.gz")
    )
    flow = await far.project.settle(far.text(writing(*steps)), *({"n": n} for n in range(300)), {"other": 1})
    assert far.get("rows.csv").decode().splitlines() == ["b;n", "x;old", *(f";{n}" for n in range(300))]
    assert gzip.decompress(far.get("theirs.jsonl.gz")).split()[:301] == [b"0", *(b'{"n":%d}' % n for n in range(300))]
    assert gzip.decompress(far.get("new.csv.gz")).split() == [b"n", *(b"%d" % n for n in range(300))]
    assert "other" in flow.error


def test_two_replicas_append_to_one_file(far):
    far.config(writing("{ file: rows.csv, service: far, append: true }").replace("id: write", "semaphore: 4"))
    daemons = [far.project.start(), far.project.start(data_dir="second")]
    for n in range(100):
        assert daemons[n % 2].api("POST", "topics/in", {"n": n}).status == 202
    wait_until(lambda: len((far.get("rows.csv") or b"").split()) >= 101)
    assert sorted(far.get("rows.csv").split()) == sorted([b"n", *(b"%d" % n for n in range(100))])


async def test_a_bound_name_stays_in_its_folder(far):
    names = ["../up", "/root", "a/../../up", "fine"]
    flow = await far.project.settle(far.text(writing('{ file: "#{$}", path: out, service: far }')), *names)
    assert all(name.startswith("out/") for name in far.names()) and "out/fine" in far.names()
    assert len(flow.dead) + len(far.names()) == len(names)


async def test_a_missing_file_fails_its_item(far):
    flow = await far.project.settle(far.text("- { when: [{ queue: in }], do: [{ readfile: a//b, service: far }] }"), {})
    assert "a/b: there is no such file" in flow.error


async def test_a_large_file_streams_both_ways_through_a_cut_and_is_never_seen_in_part(far):
    content = random.Random(1).randbytes(30 * 2**20)
    far.put("large", b"old")
    async with far.project.inside(far.text(writing("log"), linked=True)) as inside:
        files = inside.engine.project.services["far"].service
        written = files.replace_from("large", io.BytesIO(content))
        await eventually(lambda: written.done() or len(far.get("large")) not in (3, len(content)))
        await written
        digest = hashlib.sha256()
        async for chunk in files.read("large"):
            if digest.digest() == hashlib.sha256().digest():
                far.server.link.cut()
                far.server.link.mend()
            assert len(chunk) <= 2**20
            digest.update(chunk)
    assert digest.digest() == hashlib.sha256(content).digest() and far.names() == ["large"]


@pytest.mark.parametrize("moment", ["in an outage", "in its upload"])
async def test_a_replacement_is_written_when_the_one_after_it_is_given_up(far, moment):
    class GivenUp(io.BytesIO):
        def read(self, *size):
            self.close()
            return super().read(*size)

    async with far.project.inside(far.text(writing("log"), linked=True)) as inside:
        files, content = inside.engine.project.services["far"].service, GivenUp(b"given up")
        await eventually(lambda: not files.problem)
        if moment == "in an outage":
            far.server.link.cut()
        written = files.replace("a", b"first"), files.replace("a", b"second"), files.replace_from("a", content)
        if moment == "in an outage":
            await eventually(lambda: files.problem)
            written[-1].cancel()
            content.close()
            far.server.link.mend()
        first, second, last = await asyncio.gather(*written, return_exceptions=True)
    assert (first, second, far.get("a")) == (None, None, b"second") and last


@pytest.mark.parametrize("fault", ["a cut link", "a restart"])
def test_an_outage_holds_the_work_even_through_a_kill(far, fault):
    far.config(writing('{ file: "#{$}.json", service: far }'), linked=True)
    daemon, server = far.project.start(), far.server
    wait_until(lambda: daemon.get("/readyz").status == 200)
    begin, end = (server.link.cut, server.link.mend) if fault == "a cut link" else (server.stop, server.start)
    begin()
    try:
        far.project.publish("in", *range(30))
        wait_until(lambda: daemon.get("/readyz").status == 503)
        daemon.kill()
        daemon = far.project.start()
    finally:
        end()
    wait_until(lambda: far.names() == sorted(f"{n}.json" for n in range(30)), 60)
    wait_until(lambda: daemon.get("/readyz").status == 200)
    assert not far.project.dead() and "Traceback" not in daemon.log


def test_a_watcher_takes_each_file_once_and_archives_it_beside_its_namesakes(far):
    far.put("in/deep/a.csv", b"id\n1\n")
    far.put("in/.a.csv.tmp", b"id\n")
    far.config(IMPORT, WATCHER % 'pattern: "**/*.csv"')
    daemon = far.project.start()
    wait_until(lambda: far.get("done/deep/a.csv"))
    far.put("in/deep/a.csv", b"id\n2\n")
    far.put("in/bad.csv", b'id\n"3')
    wait_until(lambda: len(far.names()) == 4 and "in/deep/a.csv" not in far.names() and far.project.dead())
    assert daemon.stop() == 0
    far.project.run_until_idle()
    assert far.project.lines("out") == [{"id": "1"}, {"id": "2"}]
    assert re.fullmatch(
        r"done/deep/a\.\d+T\d+Z\.csv done/deep/a\.csv in/\.a\.csv\.tmp in/bad\.csv", " ".join(far.names())
    )


def test_a_mended_file_is_not_delivered_again_by_a_replay(far):
    far.put("in/a.csv", b'id\n"1')
    far.config(IMPORT, WATCHER % "")
    far.project.run_until_idle(code=1)
    far.put("in/a.csv", b"id\n1\n\n")
    far.project.run_until_idle()
    far.project.cli("dead", "replay", "--all")
    far.project.run_until_idle()
    assert (far.project.lines("out"), far.names()) == ([{"id": "1"}], ["done/a.csv"])
