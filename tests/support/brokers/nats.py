import asyncio
from concurrent.futures import ThreadPoolExecutor

import nats

from tests.support.brokers.base import BrokerServer, Seen
from tests.support.server import require

_PROGRAM = "/usr/sbin/nats-server"


class NatsServer(BrokerServer):
    kind = scheme = "nats"

    def __init__(self, config="", *, tls=False):
        require(_PROGRAM, "nats-server")
        super().__init__()
        if tls:
            files = f'cert_file: "{self._certificate}", key_file: "{self._certificate}", ca_file: "{self.ca_file}"'
            config += f"\ntls {{ {files}, verify: true }}"
        self._config = self._write(
            "config", f'listen: 127.0.0.1:{self.port}\njetstream {{ store_dir: "data" }}\n{config}\n'
        )

    def make_topics(self, *topics):
        async def make(jetstream):
            for topic in topics:
                await jetstream.add_stream(name=_stream_of(topic), subjects=[topic])

        self.with_jetstream(make)

    def seen(self, topic):
        async def read(jetstream):
            state = (await jetstream.stream_info(stream := _stream_of(topic))).state
            found = await asyncio.gather(*(jetstream.get_msg(stream, n + 1) for n in range(state.last_seq)))
            return [Seen(message.data, message.headers or {}) for message in found]

        return self.with_jetstream(read)

    def with_jetstream(self, work, **options):
        async def run():
            client = await nats.connect(self.url, **options)
            try:
                return await work(client.jetstream(timeout=30))
            finally:
                await client.close()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, run()).result()

    def _send(self, topic, messages, headers):
        async def send(jetstream):
            await asyncio.gather(
                *[await jetstream.publish_async(topic, body, headers=headers or None) for body, _ in messages]
            )

        self.with_jetstream(send)

    def _command(self):
        return [_PROGRAM, "--config", self._config]


def _stream_of(topic):
    return topic.replace(".", "_").rstrip("*>")
