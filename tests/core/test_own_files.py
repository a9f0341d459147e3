import pytest

from foopipes.core import own_files
from tests.support.waiting import wait_until

HEAD = "include: ['more/**/*.yml']"


@pytest.mark.parametrize(
    "name",
    ["foopipes.yml", "./FOOPIPES.json", "modules/x.py", "plugins/a/b.js", "more/a/b.yml"],
)
async def test_a_message_cannot_write_the_daemons_own_files(project, name):
    assert "may not write" in (await project.flow("{ file: '#{$}' }", name, head=HEAD)).error


async def test_nor_store_over_the_config_or_read_the_token(project):
    assert "may not write" in (await project.flow("{ store: file, key: '#{$}' }", "foopipes.yml")).error
    assert "may not read" in (await project.flow("{ readfile: '.foopipes/#{$}' }", "admin.json")).dead[1].error.message
    assert "may not write" in (await project.flow("{ file: '.foopipes/#{$}' }", "admin.json")).dead[2].error.message


async def test_files_beside_them_are_free(project):
    names = ["x.py", "modules/course.json", "more/a.json", "out/foopipes.yml"]
    assert (await project.flow("{ file: '#{$}' }", *names, head=HEAD)).outputs == names


@pytest.mark.parametrize(
    ("step", "name"),
    [
        ("{ file: '#{$}' }", ".env"),
        ("{ file: '#{$}', append: true }", "a/../.env"),
        ("{ readfile: '#{$}' }", "./.env"),
        ("{ file: config, path: '#{$}' }", ".git"),
        ("{ file: '#{$}.env' }", ""),
        ("{ file: '.#{$}' }", "env"),
        ("{ file: '.#{$}ig' }", "git/conf"),
        ("{ file: '#{$}' }", "link"),
        ("{ file: '#{$}' }", "repo/config"),
        ("{ command: touch, args: [config], cwd: '#{$}' }", ".git"),
    ],
)
async def test_a_bound_name_does_not_lead_to_what_is_hidden(project, step, name):
    files = [project.write(".env", "mine"), project.write(".git/config", "mine")]
    (project.path / "link").symlink_to(".env")
    (project.path / "repo").symlink_to(".git")
    assert ("out of its folder" if ".." in name else "hidden") in (await project.flow(step, name)).error
    assert [file.read_text() for file in files] == ["mine", "mine"]


@pytest.mark.parametrize(
    ("step", "file"),
    [
        ("{ file: '.cache/#{$}' }", ".cache/a"),
        ("{ file: '#{$}', path: .cache }", ".cache/a"),
        ("{ file: '#{$}/.done' }", "a/.done"),
        ("{ file: '.#{$}.tmp' }", ".a.tmp"),
        ("{ file: 'linked/#{$}' }", ".cache/a"),
        ("{ file: job.sh }", "job.sh"),
        ("{ store: file, key: job.sh }", "job.sh"),
        ("{ set: 'file:job.sh', value: '#{$}' }", "job.sh"),
        ("{ store: file, key: '.#{$}' }", "%2Ea"),
        ("{ file: '#{$}' }, { command: cat, args: ['#{$}'] }", "a"),
    ],
)
async def test_what_is_written_out_is_allowed(project, step, file):
    project.write("job.sh", "").chmod(0o755)
    (project.path / ".cache").mkdir()
    (project.path / "linked").symlink_to(".cache")
    assert (await project.flow(step + ", { command: sh, args: [job.sh], if: 'false' }", "a")).dead == []
    assert (project.path / file).read_text() == '"a"'


@pytest.mark.parametrize(
    "step",
    [
        "{ file: '#{name}' }",
        "{ file: '#{name}', append: true }",
        "{ file: '#{name}', append: true, format: csv }",
        "{ store: file, key: '#{name}' }",
        "{ delete: file, key: '#{name}' }",
        "{ set: 'file:#{name}', value: 1, immediately: true }",
    ],
)
async def test_a_bound_name_does_not_change_an_executable(project, step):
    (tool := project.write("tool", "name\n")).chmod(0o755)
    flow = await project.flow(step, {"name": "tool"}, {"name": "other"})
    assert "is executable" in flow.error
    assert (tool.read_text(), flow.outputs) == ("name\n", [{"name": "other"}])


async def test_the_mode_means_nothing_where_every_file_is_executable(project, monkeypatch):
    (file := project.write("day.log", "")).chmod(0o755)
    monkeypatch.setitem(own_files._all_executable, file.stat().st_dev, True)
    await project.flow("{ file: '#{$}', append: true }", "day.log")
    assert file.read_text() == '"day.log"\n'


@pytest.mark.parametrize(
    "use",
    [
        "command: ./sub/job.sh",
        "command: sh, args: [sub/job.sh, '#{$}']",
        "task: command, command: sh, args: 'sub/job.sh #{$}'",
        "command: sh, args: [-c, '. ./sub/job.sh; exit']",
        "command: sh, args: job.sh, cwd: sub",
        "command: tool, args: ['--config=${UNSET:-sub}/job.sh']",
        "command: sh, args: '#{config:job}'",
        "command: bash, env: { BASH_ENV: sub/job.sh }",
        "foreach: $, onProcess: [{ command: sh, args: [sub/job.sh] }]",
        "log: '${file:sub/job.sh}'",
    ],
)
async def test_a_bound_name_does_not_change_a_file_that_the_config_uses(project, use):
    job = project.write("sub/job.sh", "mine")
    steps, head = f"{{ file: '#{{$}}' }}, {{ {use}, if: 'false' }}", "config: { job: [sub/job.sh] }"
    flow = await project.flow(steps, "sub/./job.sh", "sub/other.sh", head=head)
    assert "the config uses" in flow.error
    assert (job.read_text(), flow.outputs) == ("mine", ["sub/other.sh"])


@pytest.mark.parametrize(
    ("step", "file", "allowed"),
    [
        ("file: '#{$}.png', path: logos", "logos/a.png", True),
        ("file: 'logos/#{$}.png'", "logos/a.png", True),
        ("file: day.json, path: 'out/#{$}'", "out/a/day.json", True),
        ("file: '#{$}.json'", "a.json", False),
        ("file: '#{$}.json', path: .", "a.json", False),
        ("file: settings.json, path: '#{$}'", "a/settings.json", False),
        ("file: '#{$}', path: jobs", "jobs/a", False),
        ("file: 'job.#{$}', path: jobs", "jobs/job.a", False),
        ("file: '#{$}.sh', path: jobs", "jobs/a.sh", False),
    ],
)
async def test_an_argument_is_written_only_as_data_with_its_folder_and_extension(project, step, file, allowed):
    argument = project.write(file, "mine")
    flow = await project.flow(f"{{ {step} }}, {{ command: test, args: [-f, {file}] }}", "a")
    assert (argument.read_text(), len(flow.dead)) == (('"a"', 0) if allowed else ("mine", 1))


async def test_a_secret_is_never_such_data(project):
    project.write("keys/a.txt", "mine")
    flow = await project.flow("{ file: 'keys/#{$}.txt' }, { log: '${file:keys/a.txt}' }", "a")
    assert "the config uses" in flow.error


async def test_nor_a_scripts_file(project):
    script = project.write("steps/tidy.py", "return obj")
    flow = await project.flow("{ file: '#{$}' }, { task: script, file: steps/tidy.py }", "steps/tidy.py")
    assert "may not write" in flow.error
    assert script.read_text() == "return obj"


WATCHING = """
    services: { inbox: { type: filewatcher, path: "%s", pattern: "*.txt", stableFor: 10ms }, %s }
    pipelines:
      - id: main
        when: [inbox, { queue: inbox }]
        from: [{ readfile: "#{path}", format: text }]
        to: [{ file: "%s/out.jsonl", append: true }]
"""


@pytest.mark.parametrize("folder", ["../uploads", "{}/uploads", ".inbox", ".foopipes/inbox"])
async def test_only_the_file_that_triggered_the_run_is_read_wherever_it_is(project, folder):
    folder = folder.format(project.path.parent)
    file = project.write(f"{folder}/a.txt", "dropped")
    claim = {"path": f"{folder}/a.txt", "name": file.name}
    flow = await project.settle(WATCHING % (folder, "", project.path), claim, topic="inbox")
    assert flow.outputs == ["dropped"]
    assert "which leads" in flow.error


async def test_it_is_read_when_the_file_service_is_elsewhere(project):
    project.write("inbox/a.txt", "dropped")
    flow = await project.settle(WATCHING % ("inbox", "file: { type: file, path: output }", project.path))
    assert flow.outputs == ["dropped"]


async def test_a_webhook_that_claims_a_watched_file_gets_nothing(project):
    file = project.write("../uploads/a.csv", "private")
    project.config("""
        services:
          inbox: { type: filewatcher, path: ../uploads, pattern: "*.txt" }
          hook: { type: httplistener, path: in }
        pipelines: [{ when: [inbox, hook], from: [{ select: body }, { readfile: "#{path}" }] }]
    """)
    daemon = project.start()
    daemon.hook("in", {"path": str(file), "name": file.name})
    wait_until(lambda: "leads out of its folder" in daemon.log)


def test_a_config_test_reads_a_dropped_file_outside_the_project(project):
    project.config(WATCHING % ("../uploads", "", "."))
    project.write(
        "foopipes.test.yml",
        """
        cases:
          - name: it is read
            when: [{ drop: ../uploads/a.txt, content: dropped }]
            expect: { files: [{ file: out.jsonl, lines: [dropped] }] }
        """,
    )
    assert "1 passed" in project.cli("test").stdout
