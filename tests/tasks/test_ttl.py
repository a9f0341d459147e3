import pytest

from foopipes.core import clock
from foopipes.core.documents import Address
from foopipes.core.item import MISSING
from tests.support.opensearch import opensearch  # noqa: F401
from tests.support.waiting import eventually


@pytest.fixture(params=["sqlite", "file", "elasticsearch"])
def services(request):
    options = {"sqlite": "", "file": "path: documents"}.get(request.param)
    options = f'url: "{request.getfixturevalue("opensearch").url}"' if options is None else options
    return f"services: {{ state: {{ type: {request.param}, {options} }} }}"


@pytest.mark.parametrize(
    "step",
    [
        "{ store: state, key: a, ttl: 1h }",
        "{ set: 'state:a', value: 1, ttl: 1h }",
        "{ set: 'state:a', value: 1, ttl: 1h, immediately: true }",
        "{ set: 'state:a', value: 1, ttl: 1h, keep: max }",
        "{ set: 'state:a', value: 1, ttl: 1h, keep: max, immediately: true }",
        "{ set: 'state:a', value: '#{state:a|int:-1}', ttl: 1h }",
    ],
)
async def test_a_value_is_gone_after_its_time(project, services, step):
    async with project.inside(f"{services}\npipelines: [{{ when: [{{ queue: in }}], do: [{step}] }}]") as inside:
        await inside.publish("in", 1)
        await inside.idle()
        state, later = inside.engine.host.state, clock.now() + 3601
        assert await state.get(Address("a")) == 1
        with clock.replaced(lambda: later):
            assert await state.get(Address("a")) is MISSING


async def test_a_file_expires_though_the_config_no_longer_asks_unless_it_was_stored_again(project):
    config = "services: { shelf: { type: file, path: documents } }\npipelines: [{ when: [{ queue: in }], to: [%s] }]"
    await project.settle(config % '{ store: shelf, index: i, key: "#{$}", ttl: 1h }', "gone", "kept")
    await project.settle(config % '{ store: shelf, index: i, key: "#{$}" }', "kept")
    later = clock.now() + 3601
    with clock.replaced(lambda: later):
        async with project.inside():
            await eventually(lambda: [file.name for file in project.path.glob("documents/*/*")] == ["kept"])


def test_only_a_stores_value_can_expire(project):
    [found] = project.problems("pipelines: [{ when: [{ queue: in }], do: [{ set: a, value: 1, ttl: 1h }] }]")
    assert "only a store's value can expire" in found
