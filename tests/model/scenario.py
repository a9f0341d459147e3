"""A random project, its messages, and what goes wrong while they run. A seed decides all of it.

Messages are trees of records. Records with one id are equal, so it does not matter which of them a `dedupe` lets pass.
"""

import itertools
import random
from dataclasses import dataclass, field

DEPTH = 3
KEYS = "abc"


@dataclass(eq=False)
class Topic:
    name: str
    subscribers: list["Pipeline"]


@dataclass
class Publish:
    topic: Topic
    awaited: bool


@dataclass
class FanOut:
    parallel: int = 1
    publish: Publish | None = None
    keep_result: bool = True


@dataclass
class Feed:
    """A fan-out behind a `keep: max` cursor, one for each message id."""

    name: str


@dataclass
class Where:
    above: int


@dataclass
class Dedupe:
    name: str


@dataclass
class Collect:
    """Gathers lists, and takes them apart again."""

    size: int | str


@dataclass
class Count:
    """Reads a key, lets other work in, and writes it back one higher."""

    name: str
    per_key: bool
    document: bool = False
    """With `load` and `store`, in place of a binding and `set`."""


@dataclass
class Mark:
    """Sets a key of the item's own."""

    name: str


@dataclass
class Highest:
    name: str


@dataclass
class Latest:
    """Replaces what an earlier item with the same `k` wrote."""

    name: str
    document: bool


@dataclass
class Call:
    pipeline: "Pipeline"
    keep_result: bool


@dataclass
class Fail:
    """Fails these records, until the fault is mended."""

    ids: list[str]


@dataclass
class Pause:
    pass


@dataclass
class Flaky:
    """Fails now and then, and is tried again."""


@dataclass(eq=False)
class Pipeline:
    """After `do`, each one also appends its items to a file."""

    id: str
    semaphore: int | None
    continue_on_error: bool
    topic: str | None = None
    do: list = field(default_factory=list)
    to: list = field(default_factory=list)
    then: list = field(default_factory=list)

    @property
    def steps(self):
        return [*self.do, *self.to, *self.then]

    @property
    def with_callees(self):
        return [self, *(one for step in self.steps if isinstance(step, Call) for one in step.pipeline.with_callees)]

    def has(self, *kinds):
        return any(isinstance(step, kinds) for one in self.with_callees for step in one.steps)


def publish_of(step):
    return step if isinstance(step, Publish) else step.publish if isinstance(step, FanOut) else None


@dataclass
class Scenario:
    pipelines: list[Pipeline]
    sources: list[Topic]
    messages: list[tuple[Topic, dict]]
    upsets: list[str]
    """Each is `stop`, `kill`, `reload` or `cancel`. Some come before the replays, and the rest among them."""


def generate(seed, *, kills=False):
    return _Generator(random.Random(seed)).scenario(kills)


class _Generator:
    def __init__(self, chance):
        self.chance = chance
        self.numbers = itertools.count()
        self.pipelines, self.topics = [], []
        self.room = chance.randint(2, 6)
        self.failing = chance.random() < 0.55
        self.records = [[] for _ in range(DEPTH + 2)]
        for level in reversed(range(DEPTH + 1)):
            self.records[level] = [self.record(level, number) for number in range(6 + 2 * level)]

    def record(self, level, number):
        below = self.records[level + 1]
        kids = self.chance.choices(below, k=self.chance.choice([1, 2, 2, 3])) if below else []
        return {"id": f"r{level}-{number}", "k": self.chance.choice(KEYS), "n": self.chance.randrange(10), "kids": kids}

    def scenario(self, kills):
        chance = self.chance
        sources = [self.topic(0) for _ in range(chance.choice([1, 1, 2]))]
        messages = [(chance.choice(sources), chance.choice(self.records[0])) for _ in range(chance.randint(5, 10))]
        kinds = chance.choice([[], [], ["stop"], ["reload"], ["cancel"], ["stop", "reload", "cancel"]])
        # Four kills are enough for messages to be run alone, and too few for any to be given up.
        upsets = ["kill"] * chance.choice([2, 4]) if kills else kinds and chance.choices(kinds, k=chance.randint(1, 3))
        return Scenario(self.pipelines, sources, messages, upsets)

    def name(self, kind):
        return f"{kind}{next(self.numbers)}"

    def maybe(self, probability):
        return self.chance.random() < probability

    def topic(self, level):
        """Only finished pipelines are used again, so there are no circles."""
        if self.topics and (self.room <= 0 or self.maybe(0.25)):
            return self.chance.choice(self.topics)
        topic = Topic(self.name("t"), [])
        for _ in range(self.chance.choice([1, 1, 1, 2])):
            topic.subscribers.append(self.pipeline(level, topic.name))
        self.topics.append(topic)
        return topic

    def callee(self, level):
        """One that drops repeats has one caller, or the order of the runs would decide who gets its outputs."""
        shared = [pipeline for pipeline in self.pipelines if not pipeline.has(Dedupe, Feed)]
        return self.chance.choice(shared) if shared and self.maybe(0.35) else self.pipeline(level, None)

    def pipeline(self, level, topic):
        self.room -= 1
        chance = self.chance
        made = Pipeline(self.name("p"), chance.choice([None, None, None, 1, 2, 8]), self.maybe(0.35), topic)
        if self.failing and self.maybe(0.1):
            made.then.append(self.fail(level))
        if self.maybe(0.2):
            made.then.append(Count(chance.choice(["after", self.name("after")]), self.maybe(0.5)))
        if level == 0:  # here the order of the messages is still known
            made.do.append(Latest(self.name("last"), False))
        if topic and level < DEPTH and self.maybe(0.15):
            made.do.append(Feed(self.name("since")))
            level += 1
        for _ in range(chance.randint(2, 6)):
            made.do.append(step := self.step(level))
            level = min(DEPTH, level + _levels(step))
        for _ in range(chance.choice([0, 0, 1, 2])):
            made.to.append(self.destination(level))
        self.pipelines.append(made)
        return made

    def step(self, level):
        chance, linking = self.chance, self.room > 0
        choices = [
            (5 * (level < DEPTH), lambda: self.fan_out(level)),
            (1, lambda: Where(chance.randrange(4))),
            (3, lambda: Dedupe(self.name("seen"))),
            (1, lambda: Collect(chance.choice([2, 3, "all"]))),
            (4, self.count),
            (1.5, lambda: Mark(self.name("mark"))),
            (1.5, lambda: Highest(chance.choice(["top", self.name("top")]))),
            (1, lambda: Latest(self.name("last"), False)),
            (1, Pause),
            (1, Flaky),
            (3 * self.failing, lambda: self.fail(level)),
            (3 * linking, lambda: Call(self.callee(level), self.maybe(0.75))),
            (3 * linking, lambda: self.publish(level)),
        ]
        return self.one_of(choices)

    def destination(self, level):
        choices = [
            (3, lambda: Latest(self.name("last"), True)),
            (1, lambda: Mark(self.name("mark"))),
            (1, Flaky),
            (self.failing, lambda: self.fail(level)),
            (2 * (self.room > 0), lambda: Call(self.callee(level), True)),
            (2 * (self.room > 0), lambda: self.publish(level)),
        ]
        return self.one_of(choices)

    def one_of(self, choices):
        weights, makers = zip(*choices, strict=True)
        return self.chance.choices(makers, weights)[0]()

    def fan_out(self, level):
        publish = self.publish(level + 1) if self.room > 0 and self.maybe(0.25) else None
        return FanOut(self.chance.choice([1, 1, 3]), publish, not publish or self.maybe(0.6))

    def publish(self, level):
        return Publish(self.topic(level), self.maybe(0.6))

    def count(self):
        document = self.maybe(0.2)
        name = self.chance.choice(["x", "y", self.name("own"), self.name("own")])
        return Count(f"{'doc' if document else 'sum'}-{name}", self.maybe(0.7), document)

    def fail(self, level):
        return Fail([record["id"] for record in self.chance.sample(self.records[level], 2)])


def _levels(step):
    """How far down the tree it takes an item."""
    if isinstance(step, Call):
        return sum(map(_levels, step.pipeline.do)) if step.keep_result else 0
    return isinstance(step, Feed) or (isinstance(step, FanOut) and step.keep_result)
