import pytest

PLUGIN = """
from foopipes.api import Task

class Plain(Task, names="plain"):
    def run(self, item, run):
        return item

class Curious(Plain, names="curious"):
    def prepare(self, setup):
        self._config = setup.config
"""
BINDING_PLUGIN = """
from foopipes.api import Task

class Binds(Task, names="binds"):
    async def run(self, item, run):
        return item.with_data(await run.bind("#{config:b}", item))
"""


@pytest.mark.parametrize(
    ("keys", "reads"),
    [
        ("do: [log, plain, { script: return obj }, { assert: obj }, { module: idle }]", ""),
        ("do: [{ log: '#{config:a}' }]", "a"),
        ("do: [{ log: '#{x:-#{config:b}}' }]", "b"),
        ("do: [{ log: '#{config:}' }]", "ab"),
        ("do: [{ select: 'config:a[*]' }]", "a"),
        ("do: [{ select: 'config:a.#{x}' }]", "a"),
        ("do: [{ select: 'config:#{x}' }]", "ab"),
        ("do: [{ select: 'config:a[?@ == $.b]' }]", "ab"),
        ("do: [{ log: x, if: config.a > 1 }]", "a"),
        ("do: [{ assert: \"config['b']\" }]", "b"),
        ("do: [{ script: \"return config.get('a', 1)\" }]", "a"),
        ("do: [{ script: 'return config[obj.name]' }]", "ab"),
        ("do: [{ script: 'return list(config.values())' }]", "ab"),
        ("do: [{ module: binding }]", "a"),
        ("do: [curious]", "ab"),
        ("do: [binds]", "b"),
        ("semaphore: '#{config:b}'", "b"),
        ("do: [{ httpget: x, service: api }]", "a"),
    ],
)
def test_a_pipeline_changes_only_with_the_constants_that_it_can_read(project, keys, reads):
    project.write("plugins/tasks.py", PLUGIN)
    project.write("plugins/binds.py", BINDING_PLUGIN)
    project.write("modules/idle.py", "def main(data, context): return data")
    project.write("modules/binding.py", "async def main(data, context): return await context.bind('#{config:a}')")

    def fingerprint(a=1, b=1):
        loaded = project.load(f"""
            plugins: [tasks, binds]
            config: {{ a: {a}, b: {b} }}
            services: {{ api: {{ type: http, baseUrl: "https://example.com/#{{config:a}}/" }} }}
            pipelines: [{{ id: main, {keys} }}]
        """)
        return loaded.pipelines[0].fingerprint

    assert "".join(name for name in "ab" if fingerprint(**{name: 2}) != fingerprint()) == reads


def test_a_constant_that_was_missing_counts_once_it_is_there(project):
    pipelines = "pipelines: [{ do: [{ log: '#{config:a:-none}' }] }]"
    before, after = (project.load(head + pipelines).pipelines[0] for head in ("", "config: { a: 1 }\n"))
    assert before.fingerprint != after.fingerprint
