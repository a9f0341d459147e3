"""The flows that Node-RED runs."""

import json
from pathlib import Path

from bench.measure import program

RED = Path(__file__).parents[2] / ".venv/node-red/node_modules/node-red/red.js"

_RESHAPE = (
    "if (msg.payload.status !== 'paid') return null; msg.payload = {id: msg.payload.id, total: msg.payload.total};"
)


def _chain(*nodes):
    """Wires each node to the next, unless it says otherwise."""
    return [{"id": f"n{n}", "z": "flow", "wires": [[f"n{n + 1}"]], **node} for n, node in enumerate(nodes)]


def _function(code, **more):
    return {"type": "function", "func": code, "outputs": 1, **more}


def webhook():
    return _chain(
        {"type": "http in", "url": "/orders", "method": "post"},
        _function(_RESHAPE + " return msg;"),
        {"type": "http response", "wires": []},
    )


def mapping():
    jsonata = """{
        "order": payload.id,
        "day": $fromMillis($toMillis(payload.created), "[D01].[M01].[Y0001]"),
        "customer": $uppercase(payload.customer.name),
        "items": [payload.lines.{"sku": $lowercase(sku), "net": quantity * price}],
        "net": $sum(payload.lines.(quantity * price))
    }"""
    return _chain(
        {"type": "http in", "url": "/orders", "method": "post"},
        {"type": "change", "rules": [{"t": "set", "p": "payload", "pt": "msg", "to": jsonata, "tot": "jsonata"}]},
        {"type": "http response", "wires": []},
    )


def fetching(url, count):
    """Keeps 64 requests going: each answer asks for the next."""
    ask = (
        f"const n = flow.get('n') || 0; flow.set('n', n + 1); return n < {count} ? {{url: '{url}' + (1e6 + n)}} : null;"
    )
    return _chain(
        {"type": "inject", "once": True, "onceDelay": 0.1, "props": []},
        _function("return [Array.from({length: 64}, () => ({}))];"),
        _function(ask),
        {"type": "http request", "method": "GET", "ret": "obj", "persist": True, "wires": [["n4", "n2"]]},
        _function(_RESHAPE + " return msg;"),
        {"type": "file", "filename": "out.jsonl", "appendNewline": True, "overwriteFile": "false", "wires": []},
    )


def node_red(project, nodes, port):
    project.write("flows.json", json.dumps([{"id": "flow", "type": "tab"}, *nodes]))
    settings = {"uiHost": "127.0.0.1", "uiPort": port, "flowFile": "flows.json", "credentialSecret": False}
    quiet = {"telemetry": {"enabled": False}, "logging": {"console": {"level": "warn"}}}
    project.write("settings.js", f"module.exports = {json.dumps(settings | quiet)}")
    return program(project, "node", RED, "--userDir", project.path, "--settings", project.path / "settings.js")
