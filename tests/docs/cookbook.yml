# For each heading of docs/cookbook.md, a case of `foopipes test`.
Incremental sync:
  given:
    http:
      - url: "https://shop.example.com/orders?since=2000-01-01"
        body: { orders: [{ id: 1, updated: "2025-02-02" }, { id: 2, updated: "2025-02-01" }] }
      - { url: "https://shop.example.com/orders?since=2025-02-02", body: { orders: [] } }
  when: [{ tick: poll }, { tick: poll }]
  expect:
    stored: [{ key: 1 }, { key: 2 }, { key: since, data: "2025-02-02" }]

Rewinding a cursor:
  when: [{ invoke: cursor }, { invoke: rewind, data: { to: "2025-01-01" } }, { invoke: cursor }]
  expect:
    outputs: [{ since: null }, { to: "2025-01-01" }, { since: "2025-01-01" }]

Mirroring deletions:
  given:
    http:
      - { url: "https://shop.example.com/products", body: { products: [{ id: 1, name: Lamp }] } }
      - { url: "https://shop.example.com/products", body: { products: [] } }
    sql: [{ statement: delete from products }]
  when: [{ tick: hourly }, { tick: hourly }]
  expect:
    rows: [{ table: products, data: { $contains: { id: 1 } } }]
    statements: [{ statement: { $contains: delete } }]

Nesting child rows:
  given:
    sql:
      - { statement: from orders, rows: [{ id: 1 }, { id: 2 }] }
      - { statement: from lines, rows: [{ sku: a }, { sku: b }] }
      - { statement: from lines, rows: [] }
  when: [{ topic: export }]
  expect:
    files:
      - { file: orders.jsonl, lines: [{ id: 1, lines: [{ sku: a }, { sku: b }] }, { id: 2, lines: null }] }

Nested mapping:
  when:
    - topic: order
      data: { id: 7, placed: "2025-01-31T23:30:00Z", lines: [{ sku: a, count: 3, price: 0.1 }, { sku: b, count: 1, price: 2 }] }
  expect:
    files:
      - file: erp/7.json
        data: { Order: 7, Date: 01.02.2025, Items: [{ Sku: A, Net: 0.3 }, { Sku: B, Net: 2 }], Total: 2.3 }

Routing:
  when:
    - { topic: order, data: { id: 1, country: SE, total: 2000 } }
    - { topic: order, data: { id: 2, country: DE, total: 5 } }
  expect:
    files: [{ file: nordic.jsonl, lines: [{ id: 1, country: SE, total: 2000 }] }]
    logged: [review order 1]
    deadLetters: [{ topic: order.de, reason: unrouted }]

Batches:
  given:
    http: [{ url: "https://api.example.com/events/bulk", method: post }]
  when: [{ topic: event, data: 1 }, { topic: event, data: 2 }]
  expect:
    requests: [{ body: [1, 2], at: 5s }]

Joins:
  when:
    - { topic: payment, data: { orderId: 1 } }
    - { topic: order, data: { id: 1 } }
    - { topic: order, data: { id: 2 } }
    - { topic: payment, data: { orderId: 3 } }
  expect:
    files: [{ file: paid.jsonl, lines: [{ order: { id: 1 }, payment: { orderId: 1 } }] }]
    logged: [order 2 is not paid, no order for payment 3]

Counters:
  when: [{ topic: visit, data: { page: a } }, { topic: visit, data: { page: b } }, { topic: visit, data: { page: a } }]
  expect:
    stored: [{ key: visits.a, data: 2 }, { key: visits.b, data: 1 }]

Totals in a table:
  when: [{ topic: payment, data: { customer: a, amount: 0.1 } }, { topic: payment, data: { customer: a, amount: 0.2 } }]
  expect:
    rows: [{ table: subtotals, data: { $contains: { customer: a, total: 0.3 } } }]

Polling a job:
  given:
    http:
      - { url: "https://api.example.com/exports", method: post, body: { id: 7 } }
      - { url: "https://api.example.com/exports/7", body: { id: 7, status: running }, times: 2 }
      - { url: "https://api.example.com/exports/7", body: { id: 7, status: done } }
  when: [{ topic: export }]
  expect:
    files: [{ file: exports/7.json, data: { id: 7, status: done } }]

Alerting:
  given:
    http: [{ url: "https://chat.example.com/hooks/ops", method: post }]
  when: [{ topic: order, data: { total: 0 } }, { topic: order, data: { total: 0 } }]
  expect:
    status: failed
    requests: [{ body: { text: { $contains: "2 runs failed, first orders: " } } }]

Riding out an outage:
  given:
    http:
      - { url: "https://erp.example.com/orders/7", method: put, error: connection refused, times: 20 }
      - { url: "https://erp.example.com/orders/7", method: put }
  when: [{ topic: order, data: { id: 7 } }]
  expect:
    deadLetters: []
    logged: ["service.down: https://erp.example.com", "service.up: https://erp.example.com"]

One config for several environments:
  env: { STAGE: prod }
  when: [{ topic: order, data: { id: 7 } }]
  expect:
    stored: [{ store: archive, index: eu, key: 7 }]
