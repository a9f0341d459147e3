# ruff: noqa: F811
import pytest

from tests.support.link import Link
from tests.support.opensearch import opensearch  # noqa: F401
from tests.support.waiting import wait_until

SEARCH = 'services: { search: { type: elasticsearch, url: "${SEARCH}" } }'
INDEXING = f"""
    {SEARCH}
    pipelines: [{{ when: [{{ queue: in }}], to: [{{ store: search, index: jobs, key: "#{{id}}" }}] }}]
"""


@pytest.fixture(autouse=True)
def search_url(project, opensearch):
    project.env["SEARCH"] = opensearch.url


async def test_tasks_store_delete_list_and_load_documents(project, opensearch):
    place = "search, index: Jobs, dataType: Ad"
    await project.flow(f'{{ store: {place}, key: "#{{id}}" }}', {"id": "a/1"}, {"id": "b"}, head=SEARCH)
    assert set(opensearch.search("jobs-ad")) == {"a/1", "b"}
    steps = f'{{ delete: {place}, key: b }}, {{ enumkeys: {place} }}, {{ load: {place}, key: "#{{key}}" }}'
    assert (await project.flow(steps, head=SEARCH)).outputs == [{"id": "a/1"}]


async def test_an_index_name_from_the_data_cannot_reach_other_indices(project, opensearch):
    opensearch.request("PUT", "/private/_doc/secret", {})
    flow = await project.flow('{ enumkeys: search, index: "#{tenant}" }', {"tenant": "*"}, head=SEARCH)
    assert flow.outputs == []
    assert "not a valid index name" in flow.error


def test_cursors_and_dedupe_keys_outlive_the_data_folder(project):
    project.config("""
        services: { state: { type: elasticsearch, url: "${SEARCH}" } }
        pipelines:
          - when: [{ queue: in }]
            do:
              - { dedupe: "#{n}" }
              - { set: previous, value: "#{state:last?}" }
              - { set: "state:last", value: "#{n}" }
            to: [{ file: out.jsonl, append: true }]
    """)
    for data_dir, numbers in ("a", [2**70]), ("b", [2**70, 5]):
        project.env["FOOPIPES_DATA_DIR"] = data_dir
        project.publish("in", *({"n": n} for n in numbers))
        project.run_until_idle()
    assert project.lines("out.jsonl") == [{"n": 2**70, "previous": None}, {"n": 5, "previous": 2**70}]


def test_an_outage_and_a_crash_during_it_lose_nothing_and_a_rejected_document_fails_alone(project, opensearch):
    opensearch.request("PUT", "/jobs", {"mappings": {"properties": {"n": {"type": "long"}}}})
    project.config(INDEXING)
    with Link(opensearch.url) as link:
        project.env["SEARCH"] = link.url
        daemon = project.start()
        wait_until(lambda: daemon.get("/readyz").status == 200)
        link.cut()
        project.publish("in", *({"id": n, "n": "fifty" if n == 50 else n} for n in range(200)))
        wait_until(lambda: daemon.get("/readyz").status == 503)
        daemon.kill()
        daemon = project.start()
        assert daemon.get("/readyz").status == 503
        link.mend()
        wait_until(lambda: len(opensearch.search("jobs")) == 199)
        [letter] = wait_until(project.dead)
        assert letter["data"]["id"] == 50
        assert "failed to parse field [n]" in str(letter["error"])
        wait_until(lambda: daemon.get("/readyz").status == 200)


def test_the_daemon_stops_in_order_during_an_outage_and_shows_no_password(project, opensearch):
    project.config(INDEXING)
    with Link(opensearch.url) as link:
        link.cut()
        project.env["SEARCH"] = link.url.replace("//", "//ann:hunter2@")
        daemon = project.start("--grace=100ms", "--log-level=debug")
        project.publish("in", {"id": 1})
        wait_until(lambda: "warning Elasticsearch at" in daemon.log)
        assert daemon.stop() == 0
        assert "hunter2" not in daemon.log
        assert "Traceback" not in daemon.log
        link.mend()
        project.run_until_idle()
    assert opensearch.search("jobs") == {"1": {"id": 1}}
