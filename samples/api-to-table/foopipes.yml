# Keeps a table equal to a paged API: new and changed products are written, and those that are gone are deleted.
#   SHOP_URL=https://shop.example.com DATABASE_URL=postgresql://… foopipes run samples/api-to-table
services:
  hourly: { type: scheduler, interval: 1h }
  shop: { type: http, baseUrl: "${SHOP_URL:-https://shop.example.com}" }
  sql: { type: sql, url: "${DATABASE_URL:-sqlite:///mirror.db}" }

pipelines:
  - id: mirror
    when: [hourly]
    from:
      - sql: >
          create table if not exists products
          (id integer primary key, name text, price decimal(12, 2), seen_at bigint not null)
      - httpget: products
        service: shop
        paginate: { cursor: next, param: after, items: products }
    do:
      - select: "products[*]"
      - select: { id: "#{id}", name: "#{name}", price: "#{price}", seen_at: "#{metadata:now|epoch(ms)}" }
    to:
      - { upsert: products, key: [id], version: seen_at }
    then:
      # Only after every page has been written. An empty list is likelier a fault than the truth, and deletes nothing.
      - sql: "delete from products where seen_at < #{run:startedAt|epoch(ms)}"
        empty: false
        aborted: false
        if: not run.failed_items
