"""What a scenario comes to when one thing happens at a time and nothing goes wrong. It uses nothing of Foopipes."""

from collections import Counter, defaultdict

from tests.model import scenario as s


class Sequential:
    def __init__(self, scenario, *, dropping_repeats=True):
        """Without `dropping_repeats`, `delivered` counts every way by which a record can reach a file."""
        self.delivered = Counter()
        """By pipeline and record."""
        self.counters = Counter()
        self.values = {}
        """The keys whose value does not depend on any order."""
        self.written = defaultdict(list)
        """For each key that items replace, their ids in order."""
        self._seen = set()
        self._dropping_repeats = dropping_repeats
        for topic, record in scenario.messages:
            self._publish(topic, record)

    def _publish(self, topic, record):
        for pipeline in topic.subscribers:
            self._run(pipeline, record)

    def _run(self, pipeline, record):
        outputs = self._chain(pipeline.do, record)
        for output in outputs:
            self.delivered[pipeline.id, output["id"]] += 1
            for step in pipeline.to:
                self._step(step, output)
        self._chain(pipeline.then, record)
        return outputs

    def _chain(self, steps, record):
        if not steps:
            return [record]
        return [last for output in self._step(steps[0], record) for last in self._chain(steps[1:], output)]

    def _step(self, step, record):
        match step:
            case s.FanOut(_, publish, keep_result):
                for kid in record["kids"] if publish else ():
                    self._publish(publish.topic, kid)
                return record["kids"] if keep_result else [record]
            case s.Feed(name):
                key = f"{name}.{record['id']}"
                since = self.values.get(key, -1) if self._dropping_repeats else -1
                new = [kid for kid in record["kids"] if kid["n"] > since]
                for kid in new:
                    self._keep_highest(key, kid)
                return new
            case s.Where(above):
                return [record] if record["n"] > above else []
            case s.Dedupe(name):
                if self._dropping_repeats and (name, record["id"]) in self._seen:
                    return []
                self._seen.add((name, record["id"]))
            case s.Count(name, per_key):
                self.counters[f"{name}.{record['k'] if per_key else 'all'}"] += 1
            case s.Mark(name):
                self.values[f"{name}.{record['id']}"] = record["n"]
            case s.Highest(name):
                self._keep_highest(f"{name}.{record['k']}", record)
            case s.Latest(name):
                self.written[f"{name}.{record['k']}"].append(record["id"])
            case s.Publish(topic):
                self._publish(topic, record)
            case s.Call(pipeline, keep_result):
                outputs = self._run(pipeline, record)
                return outputs if keep_result else [record]
        return [record]

    def _keep_highest(self, key, record):
        self.values[key] = max(record["n"], self.values.get(key, 0))
