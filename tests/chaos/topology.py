"""The project that is put through the faults. A message is `{n, lane, pair, trick}`."""

import re

CRASH_CODE = 86
SLOW_SECONDS = 4
COUNTED_LANES = 4
REFUSAL = "this order is meant to fail"

# Every pipeline names the revision, so that a reload replaces them all.
_CONFIG = """
plugins: [PLUGINS]
services:
  hook: { type: httplistener, path: in }
  poll: { type: scheduler, interval: 200ms }
  index: { type: elasticsearch, url: "${INDEX_URL}" }
  file: { type: file, path: disk/out }
  SHARED
x-revision: &revision { set: revision, value: REVISION }
pipelines:
  - id: door
    when: [hook]
    do: [{ select: body }, *revision]
    to: [{ publish: order }]
  - id: orders
    when: [{ queue: order }]
    semaphore: 200
    do:
      - *revision
      - { module: tricks, if: obj.trick }
      - { module: worker, function: split, publish: part, await: true, keepResult: false }
    to:
      - { store: index, index: orders, key: "#{n}" }
      - { publish: later, defer: 1s }
  - id: parts
    when: [{ queue: part }]
    semaphore: 400
    do: [*revision]
    to: [{ store: index, index: parts, key: "#{n}-#{part}" }]
  - id: later
    when: [{ queue: later }]
    do: [*revision]
    to: [{ file: later.jsonl, append: true }]
  - id: ledger
    when: [{ queue: order }]
    orderBy: "#{lane}"
    do: [*revision, { module: worker, function: dawdle }]
    to: [{ file: ledger.jsonl, append: true }]
  - id: pairs
    when: [{ queue: order }]
    do: [*revision, { dedupe: "#{pair}" }]
    to: [{ file: pairs.jsonl, append: true }]
  - id: posts
    when: [{ queue: order }]
    do: [*revision]
    to: [{ http: "${API_URL}/orders", method: post }]
  - id: counts
    when: [{ queue: order }]
    do:
      - { where: lane, lt: COUNTED_LANES }
      - *revision
      - { set: count, value: "#{state:count.#{lane}|int:-0}" }
      - { script: "obj.count += 1; return obj" }
      - { set: "state:count.#{lane}", value: "#{count}" }
    to: [{ file: counts.jsonl, append: true }]
  - id: windows
    when: [{ queue: order }]
    window: { size: 2s, by: { lane: "#{lane}" }, compute: { count: count, numbers: { list: "#{n}" } } }
    do: [*revision]
    to: [{ file: windows.jsonl, append: true }]
  - id: joins
    when: [{ queue: order }, { queue: later }]
    join: { by: { order: "#{n}", later: "#{n}" }, within: 1d }
    do: [*revision]
    to: [{ file: joins.jsonl, append: true }]
  - id: mended
    when: [{ queue: order }]
    continueOnError: true
    do:
      - { where: trick, equal: mend }
      - { module: worker, function: split }
      - *revision
      - { script: "obj.before = obj.get('before', 0) + 1; return obj" }
      - { assert: "obj.part == 0 or obj.n <= 0" }
      - { script: "obj.after = obj.get('after', 0) + 1; return obj" }
    to: [{ file: mended.jsonl, append: true }]
  - id: feed
    when: [poll]
    from: [{ httpget: "${FEED_URL}/rows?since=#{state:cursor:-0}" }]
    do: [*revision, { set: "state:cursor", value: "#{next}" }, { select: "rows[*]" }]
    to: [{ store: index, index: rows, key: "#{row}" }]
"""

_SHARED = {
    "embedded": "",
    "rabbitmq": """queue: { type: rabbitmq, url: "${BROKER_URL}?heartbeat=2", group: chaos }
  state: { type: elasticsearch, url: "${INDEX_URL}" }""",
    "postgres": 'queue: { type: postgres, url: "${BROKER_URL}", group: chaos }',
    "kafka": """queue: { type: postgres, url: "${BROKER_URL}", group: chaos }
  events: { type: kafka, url: "${KAFKA_URL}", group: chaos }""",
}
# The ledger is then in order by Kafka's keys, on both replicas at once.
_FROM_KAFKA = {
    "{ queue: order }": "{ service: events, topic: order }",
    "{ publish: order }": '{ publish: order, service: events, key: "#{lane}" }',
    '    orderBy: "#{lane}"\n': "",
}

_TRICKS = f"""
import asyncio, os

async def main(data):
    if data["trick"] == "crash":
        os._exit({CRASH_CODE})
    if data["trick"] == "fail":
        raise ValueError({REFUSAL!r})
    if data["trick"] == "slow":
        await asyncio.sleep({SLOW_SECONDS})
    return data
"""

_WORKER = """
const fs = require("fs");
const { ProcessJsonArrayResult } = require("foopipes");

exports.split = ({ n, trick }) => {
  const mark = `${__dirname}/../died/${n}`;
  if (trick === "kill worker" && !fs.existsSync(mark)) {
    fs.writeFileSync(mark, "");
    process.kill(process.pid, "SIGKILL");
  }
  return new ProcessJsonArrayResult([{ n, part: 0 }, { n, part: 1 }]);
};

// Without orderBy, these would overtake each other.
exports.dawdle = (event) => new Promise((done) => setTimeout(done, event.n % 5, event));
"""


def write(project, *, queue, plugins):
    """`plugins` maps names to source code."""
    project.write("modules/tricks.py", _TRICKS)
    project.write("modules/worker.js", _WORKER)
    (project.path / "died").mkdir()
    for name, source in plugins.items():
        project.write(f"plugins/{name}.py", source)
    config = _CONFIG.replace("PLUGINS", ", ".join(plugins)).replace("SHARED", _SHARED[queue])
    for old, new in _FROM_KAFKA.items() if queue == "kafka" else ():
        config = config.replace(old, new)
    project.config(config.replace("REVISION", "0").replace("COUNTED_LANES", str(COUNTED_LANES)))


def revised(config, revision):
    return re.sub(r"(?<=set: revision, value: )\d+", str(revision), config)


def mended(config, n):
    """Lets the message through the `assert`, which it also moves, by adding or removing a step ahead of it."""
    anchor, extra = "      - { where: trick, equal: mend }\n", "      - { set: moved, value: true }\n"
    moved = config.replace(extra, "") if extra in config else config.replace(anchor, anchor + extra)
    return re.sub(r"(?<=obj.n <= )\d+", str(n), moved)
