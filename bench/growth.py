"""Time for each item, and peak memory, at the usual size and at ten times it."""

import time

from bench.measure import daemon, fill, medians, megabytes, rate, row, scratch, size_of
from bench.orders import RESHAPE, encoded, order
from bench.queues import EMBEDDED
from tests.support.waiting import wait_until

_LINE_BYTES = len(encoded({"id": order(0)["id"], "total": 100})) + 1


def _worked_off(project, count):
    """Microseconds for each message, and the peak in MB."""
    with daemon(project) as process:
        goal = count * 19 // 20 * _LINE_BYTES
        per_second = rate(size_of(project.path / "out.jsonl"), goal, count)
        return 1e6 / per_second, megabytes(process.pid, "VmHWM")


def _backlog(count):
    with scratch(EMBEDDED) as project:
        fill(project, count)
        return _worked_off(project, count)


def _csv(count):
    steps = '{ readfile: in.csv, format: csv }, { where: status, equal: paid }, { select, id: "#{id|int}", total: 100 }'
    with scratch(EMBEDDED.replace(RESHAPE, steps)) as project:
        rows = (f"{each['id']},{each['status']},{each['note']}\n" for each in map(order, range(count)))
        project.write("in.csv", ("id,status,note\n" + "".join(rows)).encode())
        fill(project, 1)
        return _worked_off(project, count)


def _deferred(count):
    with scratch(EMBEDDED) as project:
        fill(project, count, "--defer=1s")
        time.sleep(1)
        return _worked_off(project, count)


def _pipelines(count, messages=200_000):
    """The messages are spread over all the pipelines, by one that publishes each to a topic of its own."""
    spread = '  - { when: [{ queue: in }], to: [{ publish: "part.#{part}" }] }\n'
    each = EMBEDDED.partition("pipelines:\n")[2].replace("id: main, ", "")
    config = "pipelines:\n" + spread + "".join(each.replace("queue: in", f"queue: part.{n}") for n in range(count))
    with scratch(config) as project:
        project.write("in.jsonl", b"".join(encoded({**order(n), "part": n % count}) + b"\n" for n in range(messages)))
        project.cli("publish", "in", "@in.jsonl", "--lines")
        return _worked_off(project, messages)


def _fan_out(count):
    """`select` over one document. Its memory is that of the document."""
    with scratch(
        "pipelines: [{ when: [{ queue: in }], do: [{ select: '$[*]' }], to: [{ file: out, append: true }] }]"
    ) as project:
        project.publish("in", [1] * count)
        with daemon(project) as process:
            wait_until(size_of(project.path / "out"))
            return 1e6 / rate(size_of(project.path / "out"), 2 * count, count), megabytes(process.pid, "VmHWM")


def growth():
    row("what grows", "usual size", "µs each", "at ten times", "peak MB", "at ten times")
    row(*["---"] * 6)
    for what, measure, usual in [
        ("Messages in a backlog", _backlog, 100_000),
        ("Rows of a CSV file", _csv, 100_000),
        ("Deferred messages", _deferred, 10_000),
        ("Pipelines", _pipelines, 50),
        ("Outputs of one fan-out", _fan_out, 100_000),
    ]:
        small, large = medians(lambda: measure(usual), lambda: measure(10 * usual))  # noqa: B023
        row(what, f"{usual:,}", f"{small[0]:.1f}", f"{large[0]:.1f}", f"{small[1]:.0f}", f"{large[1]:.0f}")
