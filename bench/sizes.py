"""One very large message, and one very large config."""

import time

from bench.measure import medians, megabytes, row, scratch, size_of
from bench.orders import encoded, order
from foopipes.core.limits import MIB
from tests.support.waiting import wait_until

PASSING_ON = """
services: { hook: { type: httplistener, path: in, maxBodySize: 200MiB } }
pipelines:
  - { when: [hook], do: [{ select: body }], to: [{ publish: next }] }
  - { when: [{ queue: next }], to: [{ file: out.json }] }
"""
_PIPELINE = """
  - id: pN
    when: [{ queue: orders.N }]
    do:
      - { where: status, equal: paid }
      - { set: total, value: "#{amount|number}", if: "obj.amount > N" }
      - { select, id: "#{id}", total: "#{total}", name: "#{customer.name|upper}" }
      - { httpget: "https://example.org/orders/#{id}", into: more }
    to: [{ file: out/N.jsonl, append: true }, { publish: orders.M }]"""


def _peak(body):
    with scratch(PASSING_ON) as project:
        daemon = project.start()
        assert daemon.hook("in", body, {"Content-Type": "application/json"}).status == 202
        wait_until(size_of(project.path / "out.json"), 120)
        assert (project.path / "out.json").read_bytes() == body
        return megabytes(daemon.process.pid, "VmHWM")


def _validating(count):
    config = "pipelines:" + "".join(_PIPELINE.replace("N", str(n)).replace("M", str(n + 1)) for n in range(count))
    with scratch(config) as project:
        began = time.monotonic()
        project.cli("validate")
        return time.monotonic() - began


def sizes():
    row("what", "figure")
    row("---", "---")
    text, orders = encoded({"text": "x" * 100 * MIB}), encoded([order(n) for n in range(100 * MIB // 700)])
    for name, body in ("one text", text), ("orders", orders):
        row(f"A webhook of 100 MiB of {name}, through two pipelines to a file", f"{_peak(body):,.0f} MB at the peak")
    small, large = medians(lambda: _validating(1), lambda: _validating(875))
    row("`validate` of 875 pipelines in 340 KB, beyond that of one", f"{large - small:.2f} s")
