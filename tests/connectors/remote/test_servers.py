"""What is particular to S3, or to SFTP."""

import asyncio
import hashlib
import io
import os
from pathlib import Path

import aiohttp
import asyncssh
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from yarl import URL

from tests.connectors.remote.conftest import Far
from tests.support.file_servers import SshServer, shared_file_server
from tests.support.server import free_ports
from tests.support.waiting import eventually

WRITE = "- { when: [{ queue: in }], to: [{ file: a/x, service: far }] }"
HEADERS = "ETag", "Last-Modified", "Content-Length", "Content-Range"
ARCHIVER = "inbox: { type: filewatcher, service: far, path: in, archive: done, stableFor: 0.1s, interval: 0.1s }"
READ = '- { when: [inbox], from: [{ readfile: "#{path}", format: json }], to: [{ file: out, append: true }] }'


@pytest.mark.parametrize(
    ("kind", "arguments", "reason"),
    [
        ("s3", {"secretKey": "wrong-secret"}, "SignatureDoesNotMatch"),
        ("s3", {"bucket": "missing"}, "NoSuchBucket"),
        ("sftp", {"knownHosts": "empty"}, "host key is not in knownHosts"),
        ("sftp", {"knownHosts": "[127.0.0.1]:* {other}"}, "host key is not in knownHosts"),
        ("sftp", {"key": "other"}, "Permission denied"),
    ],
)
async def test_wrong_settings_hold_the_work_and_say_why(project, kind, arguments, reason):
    far, other = Far(project, shared_file_server(kind)), asyncssh.generate_private_key("ssh-ed25519")
    project.write("empty", ""), project.write("other", other.export_private_key())
    arguments = {name: value.format(other=other.export_public_key().decode()) for name, value in arguments.items()}
    async with project.inside(far.text(WRITE, **arguments), grace=0) as inside:
        await inside.publish("in", {})
        await eventually(lambda: reason in inside.engine.problems.get("far", ""))
        assert not await inside.dead()
    assert not far.names()


def test_empty_keys_do_not_fall_back_on_the_machines_own(project):
    service = '{ type: s3, bucket: b, endpoint: "http://127.0.0.1:1", accessKey: "${A:-}", secretKey: "${B:-}" }'
    assert "neither may be empty" in project.problems(f"services: {{ far: {service} }}")[0]


async def test_an_upload_that_is_given_up_does_not_stay_open(project):
    far = Far(project, shared_file_server("s3"))

    class Endless(io.BytesIO):
        def read(self, size):
            return super().read(0) or bytes(size)

    async with project.inside(far.text(WRITE)) as inside:
        with Endless(bytes(9 * 2**20)) as content:
            written = inside.engine.project.services["far"].service.replace_from("large", content)
            await eventually(lambda: far.server.open_uploads(far.place))
            written.cancel()
        await eventually(lambda: not far.server.open_uploads(far.place))
    assert not far.names()


async def test_a_server_without_opensshs_extensions_still_replaces_files(project):
    server = SshServer(refused="posix-rename,fsync").start()
    try:
        far = Far(project, server)
        far.put("a/x", b"old")
        await project.settle(
            far.text(WRITE, url=f"sftp://{server.user_name}@127.0.0.1:{server.port}/~/{far.place.rpartition('/')[2]}"),
            1,
        )
        assert (far.names(), far.get("a/x")) == (["a/x"], b"1")
    finally:
        server.close()


async def test_sftp_signs_in_with_a_password(project, tmp_path):
    class Passwords(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True

        def validate_password(self, username, password):
            return (username, password) == ("me", "p@ss/word")

    key, [port] = asyncssh.generate_private_key("ssh-ed25519"), free_ports(1)
    project.write("hosts", f"[127.0.0.1]:{port} {key.export_public_key().decode()}".replace("\n", "\r\n"))
    options = {"server_host_keys": [key], "sftp_factory": lambda channel: asyncssh.SFTPServer(channel, bytes(tmp_path))}
    async with asyncssh.listen("127.0.0.1", port, server_factory=Passwords, **options), asyncio.timeout(60):
        service = f'{{ type: sftp, url: "sftp://me:p%40ss%2Fword@127.0.0.1:{port}", knownHosts: hosts }}'
        await project.settle(f"services: {{ far: {service} }}\npipelines:\n{WRITE}", 1)
    assert (tmp_path / "a/x").read_text() == "1"


async def test_a_watcher_tells_of_a_missing_folder_and_of_a_name_that_it_cannot_take(project, caplog):
    far = Far(project, shared_file_server("sftp"))
    async with project.inside(
        far.text("- { when: [inbox] }", "inbox: { type: filewatcher, service: far, path: in, interval: 0.1s }")
    ):
        await eventually(lambda: "there is no folder" in caplog.text)
        far.put("in/M\udce4rz.csv", b"")
        await eventually(lambda: "given a name in UTF-8" in caplog.text)


def test_a_watched_folder_that_is_missing_for_a_while_keeps_its_files_known(project):
    far = Far(project, shared_file_server("sftp"))
    far.put("in/a", b"1")
    far.config(
        '- { when: [inbox], do: [{ select: "$.name" }], to: [{ file: out, append: true }] }',
        "inbox: { type: filewatcher, service: far, path: in, stableFor: 0.1s }",
    )
    project.run_until_idle()
    away = Path(far.place, "in").rename(Path(far.place, "away"))
    project.run_until_idle()
    away.rename(Path(far.place, "in"))
    project.run_until_idle()
    assert project.lines("out") == ["a"]


async def read_until_archived(far, **arguments):
    async with far.project.inside(far.text(READ, ARCHIVER, **arguments)):
        await eventually(lambda: "in/a" not in far.names() and far.project.lines("out") == [1, 22])
    return sorted(far.get(name) for name in far.names())


@pytest.mark.parametrize(
    ("moment", "condition"),
    [("before copy", "ignored"), ("after copy", "ignored"), ("after copy", "refused"), ("before delete", "honoured")],
)
async def test_an_upload_while_its_namesake_is_archived_on_s3_gets_its_own_run(project, moment, condition):
    far, uploads = Far(project, shared_file_server("s3")), [b"22"]
    far.put("in/a", b"1")

    def upload_if(is_due):
        if is_due and uploads:
            far.put("in/a", uploads.pop())

    async def relay(request):
        """MinIO ignores the condition of a delete, so this stands in for the servers that do not."""
        is_copy, url = "x-amz-copy-source" in request.headers, far.server.url + request.raw_path
        is_delete = request.method == "DELETE" or "delete" in request.query
        upload_if((is_copy and moment == "before copy") or (is_delete and moment == "before delete"))
        if is_delete and (tag := request.headers.get("if-match")):
            if condition == "refused":
                return web.Response(status=501)
            if condition == "honoured" and tag.strip('"') != hashlib.md5(far.get("in/a")).hexdigest():
                return web.Response(status=412)
        sent = {"headers": request.headers, "data": await request.read() or None}
        async with aiohttp.request(request.method, URL(url, encoded=True), **sent) as answer:
            upload_if(is_copy and moment == "after copy")
            kept = {name: answer.headers[name] for name in HEADERS if name in answer.headers}
            return web.Response(status=answer.status, headers=kept, body=await answer.read() or None)

    async with RawTestServer(relay) as proxy:
        archived = await read_until_archived(far, endpoint=f"http://127.0.0.1:{proxy.port}")
    assert archived == ([b"22"] if moment == "before copy" else [b"1", b"22"])


@pytest.mark.parametrize("after", ["nothing", "the answer is lost", "the time is set"])
async def test_an_upload_while_its_namesake_is_archived_on_sftp_gets_its_own_run(project, monkeypatch, after):
    far, uploads = Far(project, shared_file_server("sftp")), [b"22"]
    far.put("in/a", b"1")

    async def rename(sftp, path, target, real=asyncssh.SFTPClient.rename):
        if is_first := bool(uploads):
            far.put("in/a", uploads.pop())
        await real(sftp, path, target)
        if after == "the time is set":
            os.utime(target, (0, Path(target).stat().st_mtime - 10))
        if after == "the answer is lost" and is_first:
            raise asyncssh.SFTPConnectionLost("cut")

    monkeypatch.setattr(asyncssh.SFTPClient, "rename", rename)
    assert await read_until_archived(far) == [b"22"]
