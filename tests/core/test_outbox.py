import asyncio

from foopipes.api import OutageError, Outbox, Outgoing, Packet, Supervisor, TaskError
from tests.support.waiting import eventually


class Sink:
    def __init__(self):
        self.down, self.full, self.taken = False, set(), []
        self.supervisor = Supervisor(longest_wait=0.01)
        self.outbox = Outbox(self.write, self.supervisor)

    def submit(self, *names):
        return [self.outbox.submit(Outgoing(Packet(name, name[0], 0, b""), (), "queue")) for name in names]

    async def write(self, batch):
        if self.down:
            raise OutageError("it is down")
        return [self.take(outgoing.packet) for outgoing in batch]

    def take(self, packet):
        if packet.topic in self.full:
            return OutageError("it is full")
        return TaskError("never") if packet.topic == "x" else self.taken.append(packet.id)


async def test_an_outage_keeps_the_order_of_all_topics_and_leaves_out_what_was_withdrawn():
    sink = Sink()
    sink.down = True
    writes = sink.submit("a1", "b1", "a2")
    await eventually(lambda: sink.supervisor.problem == "it is down")
    writes.pop().cancel()
    writes += sink.submit("b2", "a3")
    sink.down = False
    await asyncio.gather(*writes)
    assert (sink.taken, sink.supervisor.problem) == (["a1", "b1", "b2", "a3"], None)


async def test_a_full_destination_keeps_its_order_and_holds_up_no_other():
    sink = Sink()
    sink.full.add("a")
    a1, x1, b1, a2 = sink.submit("a1", "x1", "b1", "a2")
    await b1
    assert isinstance(x1.exception(), TaskError)
    await eventually(lambda: sink.supervisor.problem == "it is full")
    sink.full.clear()
    await asyncio.gather(*sink.submit("a3"), a1, a2)
    assert sink.taken == ["b1", "a1", "a2", "a3"]


async def test_closing_cancels_what_still_waits():
    sink = Sink()
    sink.full.add("a")
    writes = sink.submit("a1")
    await eventually(lambda: sink.supervisor.problem)
    sink.down = True
    writes += sink.submit("b1")
    await sink.supervisor.close()
    assert [write.cancelled() for write in writes] == [True, True]
