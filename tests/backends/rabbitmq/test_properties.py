import struct
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pamqp import commands, header

from foopipes.api import LimitError
from foopipes.backends.rabbitmq.properties import Properties, read_properties, write_properties

names = st.text(max_size=30)
scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text()
numbers = st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(scalars | numbers, lambda inner: st.lists(inner) | st.dictionaries(names, inner), max_leaves=8)
properties = st.builds(Properties, names, names, st.dictionaries(names, values, max_size=4), names, names)


@given(properties)
def test_properties_are_read_as_they_were_written(written):
    assert repr(read_properties(write_properties(written))) == repr(written)


@given(properties)
def test_another_library_reads_what_is_written(written):
    frame = header.ContentHeader()
    frame.unmarshal(struct.pack(">HHQ", 60, 0, 0) + write_properties(written))
    found = frame.properties
    assert (found.headers, found.message_id or "", found.delivery_mode) == (written.headers, written.message_id, 2)


def test_every_type_of_header_becomes_json():
    headers = {
        "sizes": [-1, 300, 40_000, -70_000, 3_000_000_000, 2**40],
        "single": 0.1,
        "nan": float("nan"),
        "decimal": Decimal("-12.34"),
        "time": datetime(2024, 1, 2, tzinfo=UTC),
        "text": bytearray("é".encode()),
        "bytes": bytearray(b"\xff\0"),
    }
    sent = commands.Basic.Properties(
        headers=headers, delivery_mode=1, priority=3, reply_to="r", expiration="5", message_id="id", app_id="app"
    )
    found = read_properties(sent.marshal())
    assert found.message_id == "id"
    assert found.headers == {
        "sizes": headers["sizes"],
        "single": 0.1,
        "nan": None,
        "decimal": -12.34,
        "time": "2024-01-02T00:00:00.000Z",
        "text": "é",
        "bytes": "/wA=",
    }


def test_an_integer_past_64_bits_keeps_its_digits_as_text():
    assert read_properties(write_properties(Properties(headers={"n": 2**70}))).headers == {"n": str(2**70)}


def test_headers_that_are_nested_too_deeply_are_refused():
    nested = []
    for _ in range(210):
        nested = [nested]
    with pytest.raises(LimitError, match="200 levels"):
        read_properties(write_properties(Properties(headers={"deep": nested})))
