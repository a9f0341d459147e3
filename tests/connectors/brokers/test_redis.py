import pytest

from foopipes.connectors.redis import Redis
from foopipes.testing.store_contract import StoreContract
from tests.support.brokers import shared_broker
from tests.support.waiting import wait_until

COPY = '- { id: copy, semaphore: 1, when: [{ service: bus, topic: "${IN}" }], to: [{ file: out, append: true }] }'


@pytest.fixture
def bus(bus_of):
    return bus_of("redis")


class TestRedisStore(StoreContract):
    @pytest.fixture
    def make_service(self):
        server = shared_broker("redis")
        group = f"{server.new_name()}:[*]"
        return lambda: Redis(url=server.url, group=group)


def test_an_entrys_fields_are_the_data_and_we_publish_a_lone_field(bus):
    bus.config(COPY.replace("true }]", 'true }, { publish: "${OUT}", service: bus }]'))
    for fields in {"id": "007", "data": "x"}, {"data": '{"n": 1}'}, {"picture": b"\xff"}:
        bus.server.client.xadd(bus.incoming, fields)
    bus.project.run_until_idle(code=1)
    assert bus.out() == [{"id": "007", "data": "x"}, {"n": 1}]
    assert [fields for _, fields in bus.server.client.xrange(bus.outgoing)][1] == {b"data": b'{"n":1}'}
    assert "not UTF-8" in bus.project.dead()[0]["error"]["message"]


def test_a_dead_consumers_entries_are_claimed_and_a_trimmed_one_is_told_of(bus):
    client, group = bus.server.client, f"{bus.name}.copy"
    bus.config(COPY)
    bus.send([1, 2])
    client.xgroup_create(bus.incoming, group, 0)
    [[_, entries]] = client.xreadgroup(group, "dead", {bus.incoming: ">"})
    client.xclaim(bus.incoming, group, "dead", 0, [id_ for id_, _ in entries], idle=60_000)
    client.xtrim(bus.incoming, 1, approximate=False)
    bus.project.run_until_idle(code=1)
    assert bus.out() == [2]
    assert "trimmed" in bus.project.dead()[0]["error"]["message"]


def test_a_stream_that_is_deleted_is_read_again(bus):
    bus.config(COPY)
    bus.start()
    bus.send([1])
    wait_until(bus.out)
    bus.server.client.delete(bus.incoming)
    bus.send([2])
    wait_until(lambda: bus.out() == [1, 2])


def test_a_full_server_holds_publishes_and_documents(bus):
    bus.config("""
        - when: [{ queue: start }]
          to: [{ publish: "${OUT}", service: bus }, { store: bus, key: a }]
          then: [{ load: bus, key: a }, { file: out, append: true }]
    """)
    daemon = bus.start()
    bus.server.client.config_set("maxmemory", 1)
    try:
        bus.project.publish("start", 1)
        wait_until(lambda: b"maxmemory" in daemon.get("/readyz").body or "maxmemory" in daemon.log)
    finally:
        bus.server.client.config_set("maxmemory", 0)
    assert wait_until(bus.out) == [each.json for each in bus.published()] == [1]


def test_as_state_it_keeps_a_counter_exact_between_replicas(bus):
    pipeline = """
        - id: count
          when: [{ service: bus, topic: "${IN}" }]
          do: [{ set: "metadata:was", value: "#{state:total:-0}" }]
          to: [{ set: "state:total", value: "#{= int(metadata['was']) + 1}" }, { file: out, append: true }]
    """
    bus.config(pipeline, services=f'state: {{ type: redis, url: "{bus.server.url}", group: {bus.name} }}')
    bus.start(), bus.start(data_dir="second")
    bus.send([{}] * 200)
    wait_until(lambda: bus.server.client.get(f"foopipes1:{bus.name}:::total") == b"200")
    assert len(bus.out()) == 200
