"""A scenario's pipelines, written as a config."""

import json

from tests.model import scenario as s


def config(scenario, edition=0):
    """Another `edition` does the same, but a reload takes every pipeline for changed."""
    lines = ["plugins: [probes]", "pipelines:"]
    for pipeline in scenario.pipelines:
        lines.append(f"  - id: {pipeline.id}")
        lines.append(f"    continueOnError: {json.dumps(pipeline.continue_on_error)}")
        if pipeline.topic:
            lines.append(f"    when: [{{ queue: {pipeline.topic} }}]")
        if pipeline.semaphore:
            lines.append(f"    semaphore: {pipeline.semaphore}")
        entry = {"pause": pipeline.id, "most": pipeline.semaphore, "edition": edition}
        sections = {
            "do": [entry, *_steps(pipeline.do), {"set": "itemId", "value": "#{metadata:itemId}"}],
            "to": [*_steps(pipeline.to), {"file": f"{pipeline.id}.jsonl", "append": True}],
            "then": _steps(pipeline.then),
        }
        for name, steps in sections.items():
            if steps:
                lines += [f"    {name}:", *(f"      - {json.dumps(step)}" for step in steps)]
    return "\n".join(lines) + "\n"


def _steps(steps):
    return [written for step in steps for written in _written(step)]


def _written(step):
    match step:
        case s.FanOut(parallel, publish, keep_result):
            options = {"parallel": parallel} if parallel > 1 else {}
            if publish:
                options |= {"publish": publish.topic.name, "await": publish.awaited, "keepResult": keep_result}
            return [{"select": "kids[*]", **options}]
        case s.Feed(name):
            key = f"state:{name}.#{{metadata:feed}}"
            return [
                {"set": "metadata:feed", "value": "#{id}"},
                {"select": "kids[*]"},
                {"where": "n", "gt": f"#{{{key}}}"},
                {"set": key, "value": "#{n}", "keep": "max"},
            ]
        case s.Where(above):
            return [{"where": "n", "gt": above}]
        case s.Dedupe(name):
            return [{"dedupe": "#{id}", "name": name}]
        case s.Collect(size):
            return [{"collect": size}, {"select": "$[*]"}]
        case s.Count(name, per_key, document):
            key = f"{name}.#{{k}}" if per_key else f"{name}.all"
            if document:
                load = {"load": "state", "key": key, "optional": True, "into": "old"}
                return [load, {"pause": ""}, {"task": "add_one"}, {"store": "state", "key": key}]
            read = {"set": "old", "value": f"#{{state:{key}|int:-0}}"}
            return [read, {"pause": ""}, {"task": "add_one"}, {"set": f"state:{key}", "value": "#{count}"}]
        case s.Mark(name):
            return [{"set": f"state:{name}.#{{id}}", "value": "#{n}"}]
        case s.Highest(name):
            return [{"set": f"state:{name}.#{{k}}", "value": "#{n}", "keep": "max"}]
        case s.Latest(name, document):
            key = f"{name}.#{{k}}"
            return [{"store": "state", "key": key} if document else {"set": f"state:{key}", "value": "#{id}"}]
        case s.Publish(topic, awaited):
            return [{"publish": topic.name, "await": awaited}]
        case s.Call(pipeline, keep_result):
            return [{"pipeline": pipeline.id, **({} if keep_result else {"keepResult": False})}]
        case s.Fail(ids):
            return [{"fail": ids}]
        case s.Flaky():
            return [{"task": "flaky", "retries": 50, "retryInterval": "30ms"}]  # long enough to give up its place
        case s.Pause():
            return [{"pause": ""}]
