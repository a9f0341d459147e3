# The config that the kept data folders were written with.
services:
  daily: { type: scheduler, interval: 36500d }
pipelines:
  - id: queued
    when: [{ queue: queued }]
    do: [{ select, data: "#{$}", note: "#{note?}" }]
    to: [{ file: queued.jsonl, append: true }]
  - id: seed
    when: [{ queue: seed }]
    correlate: "order-#{id}"
    do:
      - { set: "state:cursor", value: 12345678901234567890123 }
      - { set: "metadata:note", value: carried }
      - { dedupe: "#{id}", for: 36500d }
    to:
      - { store: state, index: docs, key: "a/å" }
      - publish: queued
      - { publish: queued, defer: 1h }
      - publish: nobody
  - id: failing
    when: [{ queue: failing }]
    continueOnError: true
    do:
      - { assert: "config['mended'] or obj.rows" }
      - select: "rows[*]"
      - { assert: "config['mended']" }
    to: [{ file: failing.jsonl, append: true }]
  - id: tick
    when: [daily]
    to: [{ file: ticks.jsonl, append: true }]
  - id: paid
    when: [{ queue: order }, { queue: payment }]
    join: { by: { order: "#{id}", payment: "#{id}" }, within: 36500d }
    to: [{ file: paid.jsonl, append: true }]
  - id: bulk
    when: [{ queue: order }]
    batch: { size: 2, wait: 36500d }
    to: [{ file: bulk.jsonl, append: true }]
  - id: totals
    when: [{ queue: order }]
    window: { size: 1h, compute: { total: { sum: "#{total}" } } }
    to: [{ file: totals.jsonl, append: true }]
config:
  mended: ${MENDED:-false}
