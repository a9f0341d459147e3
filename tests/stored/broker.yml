# The config that the kept brokers were written with. The writer adds a pipeline, `retired`.
services:
  queue: { type: rabbitmq, url: "${AMQP}", group: stored, exchange: stored }
  daily: { type: scheduler, interval: 36500d }
config:
  mended: ${MENDED:-false}
pipelines:
  - id: queued
    when: [{ queue: "queued.*" }]
    semaphore: 1
    do: [{ select, data: "#{$}", note: "#{metadata:note?}", tenant: "#{metadata:headers.tenant?}" }]
    to: [{ file: queued.jsonl, append: true }]
  - id: seed
    when: [{ queue: seed }]
    do: [{ set: "metadata:note", value: "#{note}" }, { select: data }]
    to:
      - { publish: queued.now, headers: { tenant: 0.1 } }
  - id: later
    when: [{ queue: later }]
    do: [{ set: "metadata:note", value: carried }]
    to:
      - { publish: queued.later, defer: 1h, headers: { tenant: a } }
      - publish: nobody
  - id: failing
    when: [{ queue: failing }]
    do: [{ assert: "config['mended']" }]
    to: [{ file: failing.jsonl, append: true }]
  - id: anonymous
    when: [{ queue: anonymous }]
    do: [{ throttle: "${RATE:-1/h}" }]
    to: [{ file: anonymous.jsonl, append: true }]
  - id: tick
    when: [daily]
    to: [{ file: ticks.jsonl, append: true }]
