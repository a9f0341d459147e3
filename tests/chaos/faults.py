"""The faults. Each returns once it is over, and raises AssertionError unless it was seen to take effect."""

import contextlib
import json
import re
import signal
import time

from tests.chaos import disk, topology
from tests.support.postgres import psql
from tests.support.waiting import wait_until


def kill_9(rig):
    rig.any_replica().stop(signal.SIGKILL)


def sigterm(rig):
    rig.any_replica().stop(signal.SIGTERM)


def reload(rig):
    _revise(rig, rig.config.read_text())


def half_saved_edit(rig):
    """An editor stops before a `to`, which leaves valid YAML."""
    whole = rig.config.read_text()
    noticed = _watch_logs(rig, "the edit takes away")
    rig.config.write_text(whole[: rig.random.choice([found.start() for found in re.finditer("    to:", whole)])])
    wait_until(noticed)
    _hold(rig)
    _revise(rig, whole)


def replay_after_an_edit(rig):
    """An item is set aside. The edit that mends its step also moves it."""
    n = rig.load.single(rig.any_replica(), "mend")
    wait_until(lambda: any(letter["pipeline"] == "mended" for letter in rig.dead_letters()))
    _revise(rig, topology.mended(rig.config.read_text(), n))
    rig.cli(rig.any_replica(), "dead", "replay", "--pipeline", "mended")

    def replayed():
        records = map(json.loads, rig.file("mended").split(b"\n")[:-1])
        return {(r["before"], r["after"]) for r in records if (r["n"], r["part"]) == (n, 1)}

    assert wait_until(replayed) == {(1, 1)}, "a step was repeated or skipped"


def api_outage(rig):
    with _api_down(rig):
        _hold(rig)


def kill_9_in_an_api_outage(rig):
    with _api_down(rig):
        kill_9(rig)


def index_outage(rig):
    with _index_in_trouble(rig, rig.index.down):
        _hold(rig)


def index_429s(rig):
    with _index_in_trouble(rig, rig.index.overloaded):
        _hold(rig)


def kill_9_in_an_outage(rig):
    with _index_in_trouble(rig, rig.index.down):
        _hold(rig)
        kill_9(rig)


def sigterm_in_an_outage(rig):
    """The runs cannot finish, so they outlast the grace period."""
    with _index_in_trouble(rig, rig.index.down):
        sigterm(rig)


def index_link_cut(rig):
    rig.index_link.cut()
    _until_not_ready(rig.replicas)
    _hold(rig)
    rig.index_link.mend()


def index_link_stalled(rig):
    rig.index_link.stall()
    held_up = rig.load.single(rig.any_replica())
    _hold(rig)
    assert rig.index.lacks("orders", [held_up])
    _end_stall(rig, rig.index_link)


def full_disk(rig):
    with disk.filled(rig.disk):
        _until_not_ready(rig.replicas)
        _hold(rig)


def dying_worker(rig):
    n = rig.load.single(rig.any_replica(), "kill worker")
    wait_until((rig.project.path / f"died/{n}").exists, 300)  # it may be behind a backlog


def crashing_message(rig):
    given_up = _watch_logs(rig, "times while it was running this message")
    rig.load.single(rig.any_replica(), "crash")
    wait_until(given_up, 300)


def broker_restart(rig):
    """As after a crash."""
    noticed = _watch_logs(rig, "cannot be used")
    rig.broker.restart()
    wait_until(noticed)


def broker_link_cut(rig):
    replica, link = rig.random.choice(rig.broker_links)
    link.cut()
    _until_not_ready([replica])
    _hold(rig)
    link.mend()


def broker_link_stalled(rig):
    replica, link = rig.random.choice(rig.broker_links)
    link.stall()
    _until_not_ready([replica])
    _end_stall(rig, link)


def memory_alarm(rig):
    with rig.broker.memory_alarm():
        _until_not_ready(rig.replicas)


def acknowledgement_timeout(rig):
    # The broker reads its timeout when a channel opens, and a reload opens new ones.
    with rig.broker.consumer_timeout(topology.SLOW_SECONDS / 2):
        reload(rig)
        taken_back = _watch_logs(rig, "took back the messages of 'chaos.orders'")
        n = rig.load.single(rig.any_replica(), "slow")
        wait_until(taken_back)
        wait_until(lambda: not rig.index.lacks("orders", [n]), 60)
    reload(rig)


def database_restart(rig):
    """In order, or as after a crash."""
    rig.random.choice([rig.broker.stop, rig.broker.crash])()
    _until_not_ready(rig.replicas)
    rig.broker.start()


def frozen_replica(rig):
    """The other must do all the work, the ordered too, before this one wakes with its runs half done."""
    frozen, other = rig.random.sample(rig.replicas, 2)
    frozen.process.send_signal(signal.SIGSTOP)
    try:
        wait_until(lambda: psql(rig.broker.url, "select count(*) from foopipes_chaos.members") == ["1"], 30)
        n = rig.load.single(other)
        wait_until(lambda: b'{"n":%d,' % n in rig.file("ledger"), 60)
    finally:
        frozen.process.send_signal(signal.SIGCONT)


def kafka_restart(rig):
    """In order, or as after a crash."""
    rig.random.choice([rig.kafka.stop, rig.kafka.crash])()
    _until_not_ready(rig.replicas)
    rig.kafka.start()


def kafka_link_cut(rig):
    rig.kafka.link.cut()
    _until_not_ready(rig.replicas)
    rig.kafka.link.mend()


def kafka_link_stalled(rig):
    rig.kafka.link.stall()
    _until_not_ready(rig.replicas)
    _end_stall(rig, rig.kafka.link)


_ANYWHERE = [kill_9, sigterm, reload, index_outage, index_429s, kill_9_in_an_outage, sigterm_in_an_outage]
_ANYWHERE += [index_link_cut, index_link_stalled, full_disk, dying_worker, crashing_message]
_ANYWHERE += [api_outage, kill_9_in_an_api_outage, half_saved_edit, replay_after_an_edit]
ON_A_BROKER = [broker_restart, broker_link_cut, broker_link_stalled, memory_alarm, acknowledgement_timeout]
ON_A_DATABASE = [database_restart, broker_link_cut, broker_link_stalled, frozen_replica]
BY_QUEUE = {"embedded": _ANYWHERE, "rabbitmq": _ANYWHERE + ON_A_BROKER, "postgres": _ANYWHERE + ON_A_DATABASE}
ON_KAFKA = [kafka_restart, kafka_link_cut, kafka_link_stalled]
BY_QUEUE["kafka"] = [*_ANYWHERE, *ON_KAFKA, database_restart]

_LENGTHY = {
    kafka_restart,
    kafka_link_stalled,
    crashing_message,
    broker_restart,
    broker_link_stalled,
    acknowledgement_timeout,
    frozen_replica,
}


def schedule(kinds, count, random):
    """Every kind once, as far as the count goes. The rest are drawn from the quick ones."""
    once = random.sample(kinds, min(count, len(kinds)))
    chosen = once + random.choices([kind for kind in kinds if kind not in _LENGTHY] or kinds, k=count - len(once))
    random.shuffle(chosen)
    return chosen


def _revise(rig, config):
    before = [replica.logged("reloaded:") for replica in rig.replicas]
    revision = rig.random.randrange(10**9)
    rig.config.write_text(topology.revised(config, revision))
    if rig.random.random() < 0.5:
        rig.any_replica().process.send_signal(signal.SIGHUP)
    wait_until(lambda: all(r.logged("reloaded:") > count for r, count in zip(rig.replicas, before, strict=True)))
    wait_until(lambda: b'"revision":%d' % revision in rig.file("ledger"))


@contextlib.contextmanager
def _api_down(rig):
    noticed = _watch_logs(rig, f"{rig.api.url} is down")
    rig.api.status = rig.random.choice([500, 502, 503, 504])
    wait_until(noticed)
    yield
    rig.api.status = 200


@contextlib.contextmanager
def _index_in_trouble(rig, trouble):
    before, rig.index.trouble = rig.index.refusals, trouble
    wait_until(lambda: rig.index.refusals > before)
    yield
    rig.index.trouble = None


def _hold(rig):
    time.sleep(rig.random.uniform(0.2, 0.8))


def _end_stall(rig, link):
    """What was held back either arrives late or never does."""
    if rig.random.random() < 0.5:
        link.cut()
    link.mend()


def _until_not_ready(replicas):
    for replica in replicas:
        wait_until(lambda replica=replica: replica.readiness() == 503)


def _watch_logs(rig, text):
    """Gives a function that says whether the text has been logged since."""

    def count():
        return sum(replica.logged(text) for replica in rig.replicas)

    before = count()
    return lambda: count() > before
