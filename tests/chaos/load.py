"""The daemons' surroundings: numbered messages, a feed that is read with a cursor, and an API that is posted to.

A message that got no 202 is never sent again. It may arrive or not, and every duplicate is the daemon's own.
"""

import collections
import itertools
import json
import threading

from confluent_kafka import Producer

from tests.support.waiting import wait_until
from tests.support.web import Reply, Web

_LANES = 32
_FAILING_EVERY = 499
_ROWS_A_PAGE = 10


class Load:
    """Keeps sending, to each replica in turn, until it is closed."""

    def __init__(self, replicas, kafka=None):
        """With `kafka`, all but the single messages are sent to that by another client."""
        self._kafka = kafka and Producer(kafka.settings | {"enable.idempotence": True, "partitioner": "murmur2_random"})
        self.accepted = set()
        self.in_order = set()
        """Those that were each sent only after the ones before them were accepted."""
        self.tricks = {}
        self._numbers = itertools.count(1)
        self._replicas = itertools.cycle(replicas)
        self._publishing = threading.Lock()
        self._closing = threading.Event()
        streams = [(self._hook, 0.02), (self._hook, 0.02), (lambda: self._publish(5), 0.1)]
        self._senders = [threading.Thread(target=self._repeat, args=stream, daemon=True) for stream in streams]
        for sender in self._senders:
            sender.start()

    def close(self):
        self._closing.set()
        for sender in self._senders:
            sender.join()

    def burst(self, count):
        """Gives the number of the last message that is meant to succeed."""
        return max(n for n in wait_until(lambda: self._publish(count)) if n not in self.tricks)

    def single(self, replica, trick=None):
        """Gives its number. A trick is deferred, or it could strike before the answer is out."""

        def send():
            message = self._message(trick)
            # A slow answer is waited for: a second try at a trick would strike twice.
            if replica.publish([message], 0.25 if trick else 0, "events" if self._kafka else "queue", patience=25):
                self.accepted.add(message["n"])
                return self.tricks.get(message["n"]) == trick and message["n"]

        return wait_until(send)

    def _message(self, trick=None):
        n = next(self._numbers)
        if trick := trick or ("fail" if n % _FAILING_EVERY == 0 else None):
            self.tricks[n] = trick
        return {"n": n, "lane": n % _LANES, "pair": n // 2, "trick": trick}

    def _repeat(self, send, pause):
        while not self._closing.wait(pause):
            send()

    def _hook(self):
        message = self._message()
        message["lane"] += _LANES  # one that is not counted, since `door` may publish it twice
        if next(self._replicas).hook(message):
            self.accepted.add(message["n"])

    def _publish(self, count):
        with self._publishing:
            messages = [self._message() for _ in range(count)]
            is_accepted = self._produce(messages) if self._kafka else next(self._replicas).publish(messages)
            numbers = [message["n"] for message in messages] if is_accepted else []
            self.accepted.update(numbers)
            self.in_order.update(numbers)
            return numbers

    def _produce(self, messages):
        errors = []
        for message in messages:
            report = {"on_delivery": lambda error, _: errors.append(error)}
            self._kafka.produce("order", json.dumps(message), str(message["lane"]), **report)
        return not self._kafka.flush(120) and not any(errors)


class Feed(Web):
    """Endless rows, numbered from 1. Each request shows a saved cursor, which is checked against the index at once."""

    def __init__(self, index):
        super().__init__()
        self.cursor = 0
        self.passed_over = []
        """Rows that were not stored when the cursor was seen beyond them."""
        self._index = index
        self.on("/rows", self._page)

    def _page(self, request):
        since = int(request.query["since"])
        if since:
            self.passed_over += self._index.lacks("rows", range(since - _ROWS_A_PAGE + 1, since + 1))
        self.cursor = max(self.cursor, since)
        last = since + _ROWS_A_PAGE
        return Reply({"rows": [{"row": row} for row in range(since + 1, last + 1)], "next": last})


class Api(Web):
    def __init__(self):
        super().__init__()
        self.requests = collections.deque(maxlen=1)
        self.status = 200
        self.posted = set()
        self.on("/orders", self._take)

    def _take(self, request):
        if (status := self.status) == 200:
            self.posted.add(request.json["n"])
        return Reply(status=status)
