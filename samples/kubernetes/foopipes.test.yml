cases:
  - name: an order is kept under its id
    when: [{ webhook: orders, body: { id: 7, total: 25 } }]
    expect:
      answers: [{ status: 202 }]
      stored: [{ store: state, index: orders, key: 7, data: { id: 7, total: 25 } }]
