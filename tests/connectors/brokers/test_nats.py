import nats
import pytest

from tests.support.waiting import wait_until

TO_FILE = "to: [{ file: out, append: true }]"


@pytest.fixture
def bus(bus_of):
    return bus_of("nats")


def test_wildcards_match_across_streams(bus):
    bus.server.make_topics(f"{bus.name}.deep.>")
    shown = 'do: [{ select, topic: "#{metadata:topic}" }]'
    bus.config(f"""
        - {{ id: one, when: [{{ service: bus, topic: "${{NAME}}.*" }}], {shown}, to: [{{ file: one, append: true }}] }}
        - {{ id: all, when: [{{ service: bus, topic: "${{NAME}}.>" }}], {shown}, {TO_FILE} }}
    """)
    for topic in bus.incoming, f"{bus.name}.deep.er":
        bus.server.send(topic, [{}])
    bus.project.run_until_idle()
    assert bus.out("one") == [{"topic": bus.incoming}]
    assert {line["topic"] for line in bus.out()} == {bus.incoming, f"{bus.name}.deep.er"}


def test_a_consumer_that_would_give_up_on_messages_gets_its_settings_back(bus):
    bus.config(f'- {{ id: copy, when: [{{ service: bus, topic: "${{IN}}" }}], {TO_FILE} }}')
    bus.project.run_until_idle()

    async def config_of(jetstream, **changes):
        stream = await jetstream.find_stream_name_by_subject(bus.incoming)
        [consumer] = await jetstream.consumers_info(stream)
        return (await jetstream.add_consumer(stream, consumer.config, **changes) if changes else consumer).config

    bus.server.with_jetstream(lambda jetstream: config_of(jetstream, ack_wait=1, max_ack_pending=5))
    bus.project.run_until_idle()
    config = bus.server.with_jetstream(config_of)
    assert (config.ack_wait, config.max_deliver, config.max_ack_pending) == (12, -1, 100_000)


def test_a_senders_id_is_shown_and_does_not_have_the_copy_dropped(bus):
    bus.server.make_topics(both := f"{bus.name}.both.*")
    bus.config("""
        - when: [{ service: bus, topic: "${NAME}.both.a" }]
          do: [{ select, id: "#{metadata:messageId}" }]
          to: [{ publish: "${NAME}.both.b", service: bus, headers: "#{metadata:headers}" }]
    """)
    bus.server.send(f"{bus.name}.both.a", [{}], headers={"Nats-Msg-Id": "theirs"})
    bus.project.run_until_idle()
    _, copy = wait_until(lambda: bus.server.seen(both))
    assert copy.json == {"id": "theirs"} and copy.headers["Nats-Msg-Id"] != "theirs"


@pytest.mark.parametrize("reply", [b'{"ok": true}', b'{"error": "no"}', b'{"seq": 1}', b"{", b"", b"ok"])
async def test_a_plain_subscribers_reply_does_not_count_as_the_streams(bus, reply):
    """The stream is kept silent, and the subscriber gives the stream's answer after its own, so the order is sure."""

    async def answer(message):
        await message.respond(reply)
        await message.respond(b'{"error": {"code": 400, "description": "refused"}, "stream": "s", "seq": 0}')

    async with await nats.connect(bus.server.url) as client:
        await client.jetstream().add_stream(name=bus.name, subjects=[topic := f"{bus.name}.silent"], no_ack=True)
        await client.subscribe(topic, cb=answer)
        await client.flush()
        config = bus.text(f"- {{ when: [{{ queue: in }}], to: [{{ publish: {topic}, service: bus }}] }}")
        flow = await bus.project.settle(config, {})
    assert "JetStream does not take the message: refused" in flow.error


async def test_a_streams_refusal_fails_the_publish(bus):
    async with await nats.connect(bus.server.url) as client:
        await client.jetstream().add_stream(name=bus.name, subjects=[topic := f"{bus.name}.small"], max_msg_size=10)
    config = bus.text(f"- {{ when: [{{ queue: in }}], to: [{{ publish: {topic}, service: bus }}] }}")
    assert "exceeds maximum" in (await bus.project.settle(config, "x" * 100)).error
