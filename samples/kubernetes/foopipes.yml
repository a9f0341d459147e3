# Takes orders by webhook and keeps each one. `kubectl apply -k .` deploys it.
services:
  shop: { type: httplistener, path: /orders }
pipelines:
  - id: orders
    when: [shop]
    correlate: "#{body.id}"
    do: [{ select: body }]
    to: [{ store: state, index: orders, key: "#{id}" }]
