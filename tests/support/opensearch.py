"""A real OpenSearch for the session, on private loopback ports. `.ci/install-opensearch` installs it."""

import atexit
import functools
import json
import os
import shutil
import subprocess
import tempfile
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.support.waiting import wait_until

_IS_ROOT = os.geteuid() == 0
_NOBODY = 65534
_PARENT = Path("/opt") if _IS_ROOT else Path.home() / ".cache"
_HOME = Path(os.environ.get("FOOPIPES_OPENSEARCH_DIR") or _PARENT / "foopipes-opensearch") / "libexec/opensearch"
_JVM_OPTIONS = """
-Xms512m
-Xmx512m
-XX:TieredStopAtLevel=1
-Djava.io.tmpdir=${OPENSEARCH_TMPDIR}
18-:-Djava.security.manager=allow
"""
_SETTINGS = {
    "discovery.type": "single-node",
    "network.host": "127.0.0.1",
    "http.port": 0,
    "transport.port": 0,
    "node.portsfile": True,
    "cluster.routing.allocation.disk.threshold_enabled": False,
}


class OpenSearch:
    """What a test sees when it looks at the server for itself."""

    def __init__(self, address):
        self.address = address
        self.url = f"http://{address}"

    def request(self, method, path, body=None):
        """The answer's JSON, whatever its status."""
        connection = HTTPConnection(self.address, timeout=60)
        try:
            content = None if body is None else json.dumps(body)
            connection.request(method, path, content, {"Content-Type": "application/json"})
            return json.load(connection.getresponse())
        finally:
            connection.close()

    def search(self, index, query=None):
        """The matching documents by id, with everything that has been written."""
        self.request("POST", f"/{index}/_refresh?ignore_unavailable=true")
        body = {"size": 10_000, "query": query or {"match_all": {}}}
        # An index that is just being made answers with an error.
        found = wait_until(lambda: self.request("POST", f"/{index}/_search?ignore_unavailable=true", body).get("hits"))
        return {hit["_id"]: hit["_source"] for hit in found["hits"]}


def _start(folder, java):
    config = folder / "config"
    config.mkdir()
    shutil.copy(_HOME / "config/log4j2.properties", config)
    (config / "jvm.options").write_text(_JVM_OPTIONS)
    settings = {**_SETTINGS, "path.data": str(folder / "data"), "path.logs": str(folder / "logs")}
    (config / "opensearch.yml").write_text(json.dumps(settings))
    user = {}
    if _IS_ROOT:  # which OpenSearch refuses to run as
        user = {"user": _NOBODY, "group": _NOBODY, "extra_groups": []}
        for path in [folder, *folder.rglob("*")]:
            os.chown(path, _NOBODY, _NOBODY)
    env = {
        "PATH": os.defpath,
        "OPENSEARCH_JAVA_HOME": str(Path(java).resolve().parent.parent),
        "OPENSEARCH_PATH_CONF": str(config),
        "OPENSEARCH_TMPDIR": str(folder),
    }
    with (folder / "output").open("wb") as log:
        command = [_HOME / "bin/opensearch"]
        return subprocess.Popen(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **user)


@functools.cache
def shared_server():
    """Cached, since pytest makes a session fixture anew for each module that imports it."""
    java = shutil.which("java")
    if not java or not (_HOME / "bin/opensearch").exists():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"OpenSearch is not in {_HOME}, or there is no Java: run .ci/install-opensearch")
    # Not pytest's own temporary folder, which only its owner may enter.
    folder = Path(tempfile.mkdtemp(prefix="foopipes-opensearch-"))
    atexit.register(shutil.rmtree, folder)
    process = _start(folder, java)
    atexit.register(process.wait)
    atexit.register(process.kill)
    ports = folder / "logs/http.ports"
    wait_until(lambda: ports.exists() or process.poll() is not None, 150)
    assert process.poll() is None, (folder / "output").read_text()
    server = OpenSearch(ports.read_text().split()[0])
    server.request("GET", "/_cluster/health?wait_for_status=green")
    return server


@pytest.fixture
def opensearch():
    """The session's server, with no index on it."""
    server = shared_server()
    yield server
    server.request("DELETE", "/*")
