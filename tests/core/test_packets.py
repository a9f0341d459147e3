import random

from foopipes.core.broker import Packet
from foopipes.core.packets import record_pieces, unpack_record


def test_a_record_in_pieces_holds_the_same_packet():
    chance = random.Random(1)

    def noise():
        return b"".join(chance.choices([b"\xc4\x00", b"\xc6", b"\xc2", b"a"], k=chance.choice([0, 1, 300])))

    for _ in range(200):
        context, headers = chance.choice([None, noise()]), chance.choice([None, {"a": "\x00"}])
        packet = Packet("id", "\u0100\x00", chance.random(), noise(), chance.random() < 0.5, context, headers)
        assert unpack_record(1, b"".join(record_pieces(packet))).packet == packet
