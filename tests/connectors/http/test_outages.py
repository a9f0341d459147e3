"""An origin that is down, on a virtual clock: the real engine and the real client, with only the network replaced."""

import asyncio
from contextlib import closing
from itertools import pairwise

import pytest

from foopipes import daemon
from foopipes.api import HttpError, HttpResponse, Item, Message, clock, new_id
from foopipes.backends.memory import MemoryBackend
from foopipes.config.loader import load_project
from foopipes.connectors.http import HttpService
from foopipes.connectors.http.transport import Transport
from foopipes.core.secrets import Secrets
from foopipes.core.service import Host
from foopipes.runtime.crashes import CrashJournal
from foopipes.runtime.engine import Engine
from foopipes.testing.runner.memory import MemoryFolder
from foopipes.testing.virtual_time import run_virtually
from tests.flow.test_state import pipelines

HOUR = 3600
POST = "{ http: 'http://api/#{n}', method: post, keepResult: false }"
ALERTS = (
    "id: alerts, when: [{ queue: service.down }, { queue: service.up }], do: [{ where: origin, equal: 'http://api' }]"
)


class Api(Transport):
    """`answer(path, seconds)` gives a status, "refused" or "silent"."""

    def __init__(self, answer):
        self.answer, self.requests, self.records, self.began = answer, [], [], clock.now()
        self.at_once = self.most_at_once = 0

    async def exchange(self, request, cleanup):
        async def no_body():
            return
            yield

        path, seconds = request.url.rpartition("/")[2], clock.now() - self.began
        self.requests.append((path, seconds, answer := self.answer(path, seconds)))
        self.at_once += 1
        self.most_at_once = max(self.at_once, self.most_at_once)
        try:
            await asyncio.sleep(HOUR if answer == "silent" else 0.01)
        finally:
            self.at_once -= 1
        if answer == "refused":
            raise HttpError("cannot connect", transient=True).because("connect")
        return HttpResponse(request, answer, {}, no_body())

    async def close(self):
        pass

    def started(self, record):
        pass

    def finished(self, record):
        self.records.append(record)

    def handed_back(self, record, *, queued):
        pass

    @property
    def delivered(self):
        return [int(path) for path, _, answer in self.requests if answer == 200]

    @property
    def alerts(self):
        return [record.trigger for record in self.records if record.pipeline == "alerts"]


@pytest.fixture
def play(project, monkeypatch):
    def play(entries, answer, count, *, head="", every=0, seconds=2 * HOUR, once=False, call=False):
        async def run():
            api = Api(answer)
            monkeypatch.setattr(HttpService, "connect", lambda _: api)
            project.config(
                pipelines(*entries, ALERTS, head=f"services: {{ queue: {{ type: inmemoryqueue }}, {head} }}")
            )
            host = Host(project.path, MemoryFolder(project.path, MemoryBackend), Secrets())
            with closing(CrashJournal(None)) as journal:
                engine = Engine(host, journal, grace=0)
                engine.environment.observers.append(api)
                await engine.apply(load_project(project.path, daemon.built_ins(), host.secrets))
                await engine.begin(once=once)
                for n in range(count):
                    message = Message(new_id(), "in", Item({"n": n, "k": n % 10, "host": "api"}), clock.now())
                    await (
                        engine.environment.call("main", message, outputs=True)
                        if call
                        else engine.router.publish(message)
                    )
                    await asyncio.sleep(every)
                await asyncio.sleep(seconds)
                api.dead = list(host.data.dead_letters.held.values())
                assert engine.problems == {}
                await engine.stop()
            return api

        return run_virtually(run(), 1_700_000_000)

    return play


def main(keys=f"do: [{POST}]"):
    return [f"id: main, when: [{{ queue: in }}], {keys}"]


def down_for(seconds, how=503):
    return lambda _, now: how if now < seconds else 200


@pytest.mark.parametrize("how", ["refused", 502, 503, 504, 500])
def test_a_backlog_waits_out_an_outage_with_one_alert_each_way(play, how):
    api = play(main(), down_for(1200, how), 300)
    assert (sorted(api.delivered), api.dead, api.alerts) == (list(range(300)), [], ["service.down", "service.up"])
    probes = [seconds for _, seconds, _ in api.requests if 60 < seconds < 1200]
    assert all(15 < later - earlier < 31 for earlier, later in pairwise(probes))
    assert sum(record.retries for record in api.records) <= (2 if how == 500 else 0)


def test_the_work_goes_on_in_order_and_within_the_semaphore(play):
    api = play(main(f"semaphore: 4, do: [{POST}]"), down_for(1200), 200)
    assert api.delivered[1:] == sorted(api.delivered[1:])
    assert (len(api.delivered), api.most_at_once) == (200, 4)


@pytest.mark.parametrize(("keys", "modulus"), [("semaphore: 1", 1), ("orderBy: '#{k}'", 10)])
def test_an_order_that_was_asked_for_holds_through_it(play, keys, modulus):
    api = play(main(f"{keys}, do: [{POST}]"), down_for(600), 100)
    assert sorted(api.delivered, key=lambda n: n % modulus) == sorted(range(100), key=lambda n: n % modulus)


def test_a_server_that_comes_back_for_a_moment_loses_nothing(play):
    ups = iter([True])
    api = play(main(), lambda _, now: 200 if now > 1200 or (now > 600 and next(ups, False)) else 503, 100)
    assert (sorted(api.delivered), api.dead) == (list(range(100)), [])


def test_a_request_that_fails_while_others_succeed_uses_its_retries_and_alerts_nobody(play):
    api = play(main(f"semaphore: 2, do: [{POST}]"), lambda path, _: 503 if path == "0" else 200, 200, every=0.3)
    assert [letter.message.item.data["n"] for letter in api.dead] == [0]
    assert (len(api.requests), api.delivered, api.alerts) == (199 + 6, list(range(1, 200)), [])


def test_one_bad_url_cannot_keep_the_origin_down(play):
    api = play(main(), lambda path, now: 503 if now < 600 or path == "4" else 200, 5)
    assert (sorted(api.delivered), [letter.message.item.data["n"] for letter in api.dead]) == ([0, 1, 2, 3], [4])


def test_a_500_for_one_message_is_its_own(play):
    api = play(main(), down_for(HOUR, 500), 1)
    assert (len(api.requests), len(api.dead), api.alerts) == (6, 1, [])


@pytest.mark.parametrize(("method", "uses_retries"), [("get", False), ("post", True)])
def test_a_post_that_timed_out_uses_a_retry(play, method, uses_retries):
    api = play(main(f"do: [{POST.replace('post', method)}]"), down_for(HOUR, "silent"), 5)
    assert (len(api.dead), len(api.requests) == 5 * 6) == (5 * uses_retries, uses_retries)


def test_a_429_only_delays(play, caplog):
    api = play(main(), down_for(1800, 429), 3)
    assert 1 < caplog.text.count("http://api answers 429") <= 30
    assert (sorted(api.delivered), api.dead, api.alerts) == ([0, 1, 2], [], [])


@pytest.mark.parametrize(("head", "hours"), [("", 24), ("http: { type: http, maxWait: 1h }", 1)])
def test_waiting_ends_in_dead_letters(play, head, hours):
    api = play(main(), lambda *_: "refused", 3, head=head, seconds=25 * HOUR)
    assert [round((letter.time - api.began) / HOUR, 1) for letter in api.dead] == [hours] * 3
    assert all("maxWait" in letter.error.message and "cannot connect" in letter.error.message for letter in api.dead)


CALLEE = f"id: callee, do: [{POST}]"
OWN_PLANS = {
    "retries": main(f"do: [{POST[:-1]}, retries: 5 }}]"),
    "failOnError": main(f"do: [{POST[:-1]}, failOnError: false }}]"),
    "error": main(f"do: [{POST}], error: [log]"),
    "timeout": main(f"do: [{POST}], timeout: 1d"),
    "onException": main(f"do: [{{ foreach: $, onProcess: [{POST}], onException: [log] }}]"),
    "the caller's error": [*main("do: [{ pipeline: callee }], error: [log]"), CALLEE],
    "the calling step's": [*main("do: [{ pipeline: callee, failOnError: false }]"), CALLEE],
}


@pytest.mark.parametrize("entries", OWN_PLANS.values(), ids=OWN_PLANS)
def test_a_config_with_its_own_plan_for_failure_waits_only_if_the_service_says_so(play, entries):
    assert len(play(entries, down_for(600), 1).requests) == 6
    assert play(entries, down_for(600), 1, head="http: { type: http, maxWait: 1h }").delivered == [0]


AWAITING = [*main("do: [{ publish: part, await: true }]"), f"when: [{{ queue: part }}], do: [{POST}]"]


@pytest.mark.parametrize(
    ("entries", "options"),
    [
        (main(f"do: [{POST.replace('//api', '//#{host}')}]"), {}),
        (main(), {"once": True}),
        (main(), {"call": True}),
        (AWAITING, {"call": True}),
    ],
    ids=["a bound host", "until idle", "a caller", "a caller behind await"],
)
def test_nothing_waits_for_a_bound_host_or_a_caller(play, entries, options):
    assert len(play(entries, down_for(600), 1, head="http: { type: http, maxWait: 1h }", **options).requests) == 6


@pytest.mark.parametrize("url", ["'http://api#{path:-/0}'", "'#{n}', service: shop", "'#{config:api}/#{n}'"])
def test_an_origin_may_be_written_in_any_way(play, url):
    head = "shop: { type: http, baseUrl: 'http://api' } }\nconfig: { api: 'http://api'"
    assert play(main(f"do: [{{ httpget: {url} }}]"), down_for(600), 1, head=head).delivered == [0]


def test_the_ten_minutes_of_an_await_stand_still(play):
    api = play(AWAITING, down_for(HOUR), 200)
    assert (sorted(api.delivered), api.dead) == (list(range(200)), [])


def test_runs_that_rest_with_a_lock_come_back_although_its_waiters_fill_the_places(play):
    steps = f"{{ set: c, value: '#{{state:c.#{{host}}}}' }}, {POST}, {{ set: 'state:c.#{{host}}', value: 1 }}"
    api = play(main(f"semaphore: 2, do: [{steps}]"), down_for(600), 10, head="state: { type: file, path: state }")
    assert api.delivered == list(range(10))


def test_requests_to_one_url_come_back_in_the_same_way(play):
    api = play(main("semaphore: 2, to: [{ http: 'http://api/0', method: put }]"), down_for(600), 10)
    assert api.delivered == [0] * 10


@pytest.mark.parametrize(("semaphore", "before"), [(2, 18), (1, 0)])
def test_a_run_that_waits_to_retry_gives_up_its_place_unless_there_is_only_one(play, semaphore, before):
    step = "{ http: 'http://api/#{n}', retries: 1, retryInterval: 1m }"
    api = play(main(f"semaphore: {semaphore}, do: [{step}]"), lambda path, _: 400 if int(path) < 2 else 200, 20)
    assert sum(answer == 200 and seconds < 60 for _, seconds, answer in api.requests) == before


def test_only_so_many_runs_rest(play, monkeypatch):
    monkeypatch.setattr("foopipes.runtime.worker.MOST_WAITING", 10)
    step = "{ http: 'http://api/#{n}', retries: 1, retryInterval: 1m }"
    api = play(main(f"semaphore: 2, do: [{step}]"), lambda *_: 400, 50)
    assert (sum(seconds < 60 for _, seconds, _ in api.requests), len(api.dead)) == (12, 50)
