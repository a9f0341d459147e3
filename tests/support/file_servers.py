"""A MinIO and an OpenSSH server of the tests' own, each with another way to its files."""

import functools
import itertools
import os
import platform
import pwd
import shutil
import signal
import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest
from lxml import etree

from tests.support.link import Link
from tests.support.server import Server, installed_folder, require

KEY, SECRET = "tester", "bucket-secret"
_numbers = itertools.count(1)


class MinioServer(Server):
    """Seen through curl."""

    def __init__(self):
        if platform.machine() != "x86_64":
            pytest.skip("conda-forge has no MinIO for this machine")
        self._program = installed_folder("minio") / "bin/minio"
        require(self._program, "minio minio-server", install=".ci/install-conda")
        super().__init__("minio")
        self.url = f"http://127.0.0.1:{self.port}"
        self.link = Link(self.url)

    def new_place(self):
        self.request("PUT", bucket := f"test{next(_numbers)}")
        return bucket

    def arguments(self, place, *, linked=False):
        endpoint = self.link.url if linked else self.url
        return {"type": "s3", "bucket": place, "endpoint": endpoint, "accessKey": KEY, "secretKey": SECRET}

    def put(self, place, name, content):
        self.request("PUT", f"{place}/{quote(name)}", content)

    def get(self, place, name):
        return self.request("GET", f"{place}/{quote(name)}", may_fail=True)

    def names(self, place):
        return sorted(key.text for key in etree.fromstring(self.request("GET", place)).iter("{*}Key"))

    def open_uploads(self, place):
        return len(list(etree.fromstring(self.request("GET", f"{place}?uploads=")).iter("{*}Upload")))

    def request(self, method, path, content=b"", *, may_fail=False):
        signing = ["--aws-sigv4", "aws:amz:us-east-1:s3", "-u", f"{KEY}:{SECRET}"]
        options = ["-fsS", "--noproxy", "*", "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-X", method]
        body = ["--data-binary", "@-"] * (method == "PUT")
        done = subprocess.run(
            ["curl", *options, *signing, *body, f"{self.url}/{path}"], input=content, capture_output=True
        )
        assert may_fail or not done.returncode, done.stderr
        return None if done.returncode else done.stdout

    def _command(self):
        settings = f"MINIO_ROOT_USER={KEY} MINIO_ROOT_PASSWORD={SECRET} MINIO_UPDATE=off MINIO_BROWSER=off HOME=."
        return ["env", *settings.split(), self._program, "server", "--address", f"127.0.0.1:{self.port}", "data"]

    def _is_ready(self):
        return self.request("GET", "", may_fail=True) is not None


class SshServer(Server):
    """Seen through the disk. With `refused`, it lacks those requests, as servers other than OpenSSH do."""

    def __init__(self, refused=""):
        require("/usr/sbin/sshd", "openssh-server")
        account = pwd.getpwnam("www-data") if os.geteuid() == 0 else pwd.getpwuid(os.geteuid())  # nobody's is locked
        self.user, self.user_name = account.pw_uid, account.pw_name
        super().__init__("sftp")
        self.link = Link(f"sftp://127.0.0.1:{self.port}")
        for key in "host", "client":
            self._run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        public = (self.folder / "host.pub").read_text()
        self.known_hosts = self._write(
            "known_hosts", "".join(f"[127.0.0.1]:{p} {public}" for p in (self.port, self.link.port))
        )
        lines = [
            *(f"ListenAddress 127.0.0.1:{self.port}", f"HostKey {self.folder}/host", "PidFile none", "StrictModes no"),
            *(f"AuthorizedKeysFile {self.folder}/client.pub", "UsePAM no", "AuthenticationMethods publickey"),
            "Subsystem sftp internal-sftp",
            f"ForceCommand internal-sftp -d {self.folder}" + f" -P {refused}" * bool(refused),
        ]
        self._config = self._write("config", "\n".join([*lines, ""]))

    def new_place(self):
        return str(self._made(self.folder / f"test{next(_numbers)}"))

    def arguments(self, place, *, linked=False):
        url = f"sftp://{self.user_name}@127.0.0.1:{self.link.port if linked else self.port}{place}"
        return {"type": "sftp", "url": url, "key": str(self.folder / "client"), "knownHosts": str(self.known_hosts)}

    def put(self, place, name, content):
        (file := self._made(Path(place, name).parent) / Path(name).name).write_bytes(content)
        self._hand_over(file)

    def get(self, place, name):
        return Path(place, name).read_bytes() if Path(place, name).exists() else None

    def names(self, place):
        return sorted(str(file.relative_to(place)) for file in Path(place).rglob("*") if file.is_file())

    def stop(self, how=signal.SIGTERM):
        """Its sessions would outlive it."""
        self.link.cut()
        super().stop(how)

    def start(self):
        self.link.mend()
        return super().start()

    def _made(self, folder):
        if not folder.exists():
            self._made(folder.parent)
            folder.mkdir()
            self._hand_over(folder)
        return folder

    def _command(self):
        return [shutil.which("sshd", path="/usr/sbin"), "-D", "-e", "-f", self._config]


SERVERS = {"s3": MinioServer, "sftp": SshServer}


@functools.cache
def shared_file_server(kind):
    """A test that stops it starts it again."""
    return SERVERS[kind]().start()
