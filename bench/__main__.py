"""`python -m bench [JOB ...]` prints the tables of docs/performance.md. Nothing else should run meanwhile."""

import subprocess
import sys

from bench import brokers, databases, gathering, growth, limits, queues, sizes, soak, tracing, web
from bench.measure import row

AGAINST_PEERS = [
    queues.rabbit,
    brokers.kafka,
    brokers.nats,
    brokers.redis,
    web.webhook,
    web.mapping,
    queues.embedded,
    queues.recording,
    gathering.windows,
    queues.index,
    databases.upsert,
    databases.postgres,
    web.httpget,
    web.latency,
    web.idle,
]
JOBS = {
    job.__name__: job
    for job in (
        *AGAINST_PEERS,
        growth.growth,
        gathering.joins,
        databases.export,
        databases.bloat,
        tracing.trace,
        sizes.sizes,
        limits.limits,
        soak.soak,
    )
}


def alone(job):
    """In a process of its own, so that the servers that it starts end with it."""
    subprocess.run([sys.executable, "-c", f"from {job.__module__} import {job.__name__} as job; job()"], check=True)


asked = sys.argv[1:] or list(JOBS)
if unknown := set(asked) - JOBS.keys():
    sys.exit(f"unknown job {unknown.pop()}; there are: {', '.join(JOBS)}")
if compared := [JOBS[name] for name in asked if JOBS[name] in AGAINST_PEERS]:
    row("job", "Foopipes", "peer", "ratio")
    row(*["---"] * 4)
    for job in compared:
        alone(job)
for name in asked:
    if JOBS[name] not in compared:
        print(flush=True)
        alone(JOBS[name])
