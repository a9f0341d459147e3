import textwrap

import pytest

from tests.support.brokers import SERVERS, shared_broker
from tests.support.waiting import wait_until


class Bus:
    """A project whose service `bus` is a real broker. In its config, `${IN}` and `${OUT}` are topics of its own."""

    def __init__(self, project, server):
        self.project, self.server, self.kind = project, server, server.kind
        self.name = name = server.new_name()
        self.incoming, self.outgoing = (f"{name}{server.separator}{word}" for word in ("in", "out"))
        server.make_topics(self.incoming, self.outgoing)
        project.env |= {"IN": self.incoming, "OUT": self.outgoing, "NAME": name}

    def text(self, pipelines, *, url=None, options="", services=""):
        bus = f'bus: {{ type: {self.kind}, url: "{url or self.server.url}", group: {self.name}, {options} }}'
        return f"services: {{ {bus}, {services} }}\npipelines:\n{textwrap.dedent(pipelines)}"

    def config(self, pipelines, **options):
        self.project.config(self.text(pipelines, **options))

    def start(self, **options):
        daemon = self.project.start(**options)
        wait_until(lambda: daemon.get("/readyz").status == 200, 60)
        return daemon

    def subscribe(self):
        """So that MQTT keeps what is sent from now on."""
        if self.kind == "mqtt":
            assert self.start().stop() == 0

    def send(self, bodies, **options):
        self.server.send(self.incoming, bodies, **options)

    def published(self):
        return self.server.seen(self.outgoing)

    def out(self, name="out"):
        return self.project.lines(name)


@pytest.fixture
def bus_of(project):
    made = []
    yield lambda kind: made.append(Bus(project, shared_broker(kind))) or made[-1]
    for bus in made:
        bus.server.link.mend()


@pytest.fixture(params=SERVERS)
def bus(request, bus_of):
    return bus_of(request.param)
