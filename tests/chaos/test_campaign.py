import pytest

from tests.chaos import campaign, faults
from tests.chaos.report import report

ACKNOWLEDGE_EARLY = """
from foopipes.api import Task
from foopipes.runtime import executor

class Hasty(Task, names="hasty"):
    "A plugin has to declare something."

    def run(self, item, run):
        return item

open_run = executor.open_run

def acknowledge_and_open(environment, pipeline, order, job):
    job.ack()
    return open_run(environment, pipeline, order, job)

executor.open_run = acknowledge_and_open
"""

# To keep the run short, the replicas get only the faults in which a broker plays a part.
KINDS = {
    "embedded": faults.BY_QUEUE["embedded"],
    "rabbitmq": [
        *faults.ON_A_BROKER,
        faults.kill_9_in_an_outage,
        faults.sigterm_in_an_outage,
        faults.replay_after_an_edit,
    ],
    "postgres": [*faults.ON_A_DATABASE, faults.kill_9_in_an_outage, faults.sigterm, faults.replay_after_an_edit],
    "kafka": [faults.kafka_link_cut, faults.kill_9_in_an_outage, faults.sigterm, faults.reload],
}


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(("queue", "kinds"), KINDS.items(), ids=KINDS)
def test_nothing_is_lost_through_one_fault_of_each_kind(queue, kinds, tmp_path):
    outcome = campaign.run(campaign.Plan(queue, seed=1, messages=2000, faults=len(kinds), kinds=kinds), tmp_path)
    assert not outcome.verdict.violations, report(queue, {1: outcome})
    assert len(outcome.verdict.delivered) + len(outcome.verdict.dead) >= 2000
    assert len(outcome.recoveries) == len(kinds)


@pytest.mark.slow
def test_a_daemon_that_acknowledges_early_is_caught(tmp_path):
    kinds, plugins = [faults.kill_9_in_an_outage], {"hasty": ACKNOWLEDGE_EARLY}
    outcome = campaign.run(campaign.Plan("embedded", 1, messages=300, faults=1, kinds=kinds, plugins=plugins), tmp_path)
    assert "lost from orders" in outcome.verdict.violations
    assert "FAILED on seed 1, lost from orders" in report("embedded", {1: outcome})
