"""The samples of everyday jobs, each run as a process against local servers."""

import hmac
import json
import shutil
import time
from pathlib import Path

import pytest

from tests.support.waiting import wait_until
from tests.support.web import Reply, Web

pytestmark = pytest.mark.slow

SAMPLES = Path(__file__).parents[2] / "samples"


@pytest.fixture
def web():
    with Web() as server:
        yield server


@pytest.fixture
def sample(project):
    def copy(name, **variables):
        ignored = shutil.ignore_patterns("out", ".foopipes")
        shutil.copytree(SAMPLES / name, project.path, ignore=ignored, dirs_exist_ok=True)
        project.env.update(variables)
        return project.path / "out"

    return copy


def names(folder):
    return sorted(file.name for file in folder.iterdir())


def test_the_api_mirror_stores_every_page_and_then_asks_only_for_changes(project, sample, web):
    out = sample("api-mirror", API_URL=f"{web.url}/v1", API_TOKEN="mirror-token")
    first, second = {"id": 1, "updated_at": "2025-12-30T10:00:00Z"}, {"id": 2, "updated_at": "2025-12-01T08:00:00Z"}
    web.on(
        "/v1/customers",
        Reply({"customers": [first]}, headers={"Link": '</v1/customers?page=2>; rel="next"'}),
        Reply({"customers": [second]}),
        Reply({"customers": [{**second, "updated_at": "2026-01-02T00:00:00Z"}]}),
    )
    project.run_until_idle()
    assert names(out / "customers") == ["1.json", "2.json"]
    project.cli("invoke", "customers")
    assert [request.query for request in web.requests] == [{}, {"page": "2"}, {"updated_since": first["updated_at"]}]
    assert {request.headers["Authorization"] for request in web.requests} == {"Bearer mirror-token"}
    assert json.loads((out / "customers/2.json").read_text())["updated_at"] == "2026-01-02T00:00:00Z"


def test_feed_entries_are_posted_once_across_restarts(project, sample, web):
    sample("feed-to-chat", NEWS_URL=f"{web.url}/news", BLOG_URL=f"{web.url}/blog", CHAT_WEBHOOK=f"{web.url}/chat")

    def feed(*titles):
        items = "".join(
            f"<item><title>{title}</title><link>https://example.com/{title}</link></item>" for title in titles
        )
        return Reply(f"<rss><channel>{items}</channel></rss>".encode())

    web.on("/news", feed("fog"), feed("tides", "fog"))
    web.on("/blog", feed())
    web.on("/chat", Reply(b"ok"))
    project.run_until_idle()
    project.cli("invoke", "announce")
    posted = [request.json["blocks"][0]["text"]["text"] for request in web.requests if request.path == "/chat"]
    assert posted == ["fog", "tides"]


def test_a_signed_payment_is_entered_and_shipped_once(project, sample, web):
    out = sample("payment-webhooks", STRIPE_WEBHOOK_SECRET="whsec_right", SHOP_URL=web.url)
    web.on("/orders/A-17/ship", Reply())
    payment = {"id": "pi_1", "amount": 2500, "currency": "eur", "metadata": {"order": "A-17"}}
    body = json.dumps({"id": "evt_1", "type": "payment_intent.succeeded", "data": {"object": payment}}).encode()
    daemon = project.start()

    def send(secret):
        now = int(time.time())
        signature = hmac.new(secret, b"%d.%b" % (now, body), "sha256").hexdigest()
        headers = {"Content-Type": "application/json", "Stripe-Signature": f"t={now},v1={signature}"}
        return daemon.hook("stripe", body, headers).status

    assert [send(b"whsec_wrong"), send(b"whsec_right"), send(b"whsec_right")] == [401, 202, 202]
    assert daemon.stop() == 0
    project.run_until_idle()
    assert (out / "ledger.csv").read_text() == "payment,order,amount,currency\npi_1,A-17,2500,eur\n"
    assert [(r.path, r.headers["Idempotency-Key"]) for r in web.requests] == [("/orders/A-17/ship", "pi_1")]


def test_a_price_list_as_excel_saves_it_is_imported_and_archived(project, sample):
    out = sample("csv-import")
    project.start()
    project.write(
        "inbox/prices.csv", (project.path / "prices.csv").read_text().replace("\n", "\r\n").encode("utf-8-sig")
    )
    wait_until(lambda: (out / "imported/prices.csv").exists())
    assert names(out / "prices") == ["CHAIR-3.json", "LAMP-1.json"]
    assert json.loads((out / "prices/LAMP-1.json").read_text())["price"] == 49.9
    assert [(letter["reason"], letter["data"]["sku"]) for letter in project.dead()] == [("item", "desk-2")]


def test_a_burst_of_edits_is_one_build_even_across_a_restart(project, sample):
    out = sample("site-rebuild", HOOK_TOKEN="site-token", QUIET_FOR="1h")
    daemon = project.start()
    for site in "docs", "docs", "blog", "docs":
        assert daemon.hook(f"edited/{site}", {}, {"Authorization": "Bearer site-token"}).status == 202
    assert daemon.hook("edited/docs", {}).status == 401
    assert (daemon.stop(), out.exists()) == (0, False)
    project.env["QUIET_FOR"] = "300ms"
    project.run_until_idle()
    assert sorted((out / "builds.log").read_text().splitlines()) == ["built blog", "built docs"]


def test_invalid_clients_end_up_in_the_incident_report(project, sample):
    out = sample("client-validation")
    project.run_until_idle()
    report = json.loads((out / "incident-report.json").read_text())
    assert (report["total"], report["success"], report["failed"]) == (4, 2, 2)
    assert [incident["message"].partition(":")[0] for incident in report["incidents"]] == ["client 2", "client 3"]
    assert names(out / "clients") == ["1.json", "4.json"]


def test_an_rss_entry_is_stored_after_its_image(project, sample, web):
    out = sample("rss", FEED_URL=f"{web.url}/feed.xml")
    image, stored_early = bytes(range(256)), []

    def serve_image(request):
        stored_early.append((out / "entries/tides.json").exists())
        return Reply(image)

    web.on("/feed.xml", Reply((project.path / "feed.xml").read_text().replace("https://example.com", web.url).encode()))
    web.on("/tides.png", serve_image)
    project.run_until_idle()
    assert names(out / "entries") == ["fog.json", "tides.json"]
    assert json.loads((out / "entries/tides.json").read_text())["images"] == [
        file.name for file in (out / "images").iterdir()
    ]
    assert ([file.read_bytes() for file in (out / "images").iterdir()], stored_early) == ([image], [False])
