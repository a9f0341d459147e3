"""Reads a chain of steps."""

import re
import sys
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping, Set
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from foopipes.binding.python.expression import check_condition
from foopipes.config.arguments import Loaded, Reader
from foopipes.config.definitions import Chain, Publication, Step, StepOptions, Uses
from foopipes.config.mistakes import COMMA
from foopipes.config.nodes import Entry, Items, Node, Position, ReportedError, Scalar, Table, is_null, members
from foopipes.config.scalars import as_written
from foopipes.config.select_keys import SELECT_NAMES, misread_fields
from foopipes.config.shapes import fields_of
from foopipes.core.arguments import BOUND
from foopipes.core.errors import ArgumentError, FoopipesError
from foopipes.core.keys import KeyAccess, KeyTemplate
from foopipes.core.limits import MAX_STEPS
from foopipes.core.queue import QueueService
from foopipes.core.registry import Registry
from foopipes.core.retry import retrying
from foopipes.core.service import Service
from foopipes.core.store import Store
from foopipes.core.suggest import did_you_mean
from foopipes.core.task import RunContext, Setup, Task

T = TypeVar("T")

_OPTIONS = {field.keys[0]: name for name, field in fields_of(StepOptions).items()}
# `select` and `module` take any key, and would take `keepresult` for a field.
_OPTIONS_BY_LOWER = {key.lower(): key for key in _OPTIONS if not key.islower()}
_IN_TO = re.compile(r"to\.\d+")
_ONLY_RESHAPING = (*SELECT_NAMES, "where", "text", "dedupe", "throttle")


class ChainReader(Struct, frozen=True):
    reader: Reader
    registry: Registry
    folder: Path
    pipeline: str
    uses: Uses

    def chain(self, node: Node | None, address: str) -> Chain:
        """Leaves out the steps that are wrong, so that the rest of the pipeline can still be checked."""
        entries = members(node)
        if len(entries) > MAX_STEPS:
            self.reader.problems.error(entries[MAX_STEPS].position, f"a chain may have {MAX_STEPS} steps at most")
        steps = []
        for number, entry in enumerate(entries):
            with suppress(ReportedError):
                ends_chain = address == "to" or number == len(entries) - 1
                steps.append(self._step(entry, f"{address}.{number}", ends_chain))
        return Chain(steps)

    def _step(self, node: Node, address: str, ends_chain: bool) -> Step:
        name, entries = self._task_entries(node)
        declaration = self.registry.tasks[name]
        reader = replace(self.reader, special={Chain: lambda steps, key: self.chain(steps, f"{address}.{key}")})
        for_options, for_task = {}, {}
        for key, entry in entries.items():
            if key in _OPTIONS and _OPTIONS[key] not in declaration.own_arguments:
                for_options[key] = entry
            elif (option := _OPTIONS_BY_LOWER.get(key.lower(), key)) != key:
                self.reader.problems.fail(entry.key.position, f"{key!r} is spelled {option!r}")
            else:
                for_task[key] = entry
        if "publish" in for_options and "await" in for_task:
            for_options["await"] = for_task["await"]
        options = task = None
        with suppress(ReportedError):
            others = [*_OPTIONS, *self.registry.tasks] if name == "publish" else _OPTIONS
            task = reader.group(declaration, for_task, node.position, f"the task {name!r}", others)
        if name in SELECT_NAMES:
            self._check_fields(entries, for_task, task)
        with suppress(ReportedError):
            options = self._options(reader, for_options, node.position, address)
        if task is None or options is None:
            raise ReportedError
        written = {key: as_written(entry.value) for key, entry in entries.items() if key != "else"}
        step = Step(name, address, node.position, task, options, written=written)
        self._prepare(step, ends_chain)
        if name in _ONLY_RESHAPING and _IN_TO.fullmatch(address) and not {"publish", "otherwise"} & {*entries}:
            message = f"{name!r} has no effect in `to`, where no task sees another's output; move it to `do`"
            self.reader.problems.warn(node.position, message)
        if "parallel" in options.given and task.fixed.one_output:
            message = f"`parallel` has no effect here, since {name!r} has one output; move it to the step that fans out"
            self.reader.problems.warn(options.where("parallel"), message)
        return step

    def _task_entries(self, node: Node) -> tuple[str, dict[str, Entry]]:
        """The task's name, and the step's other keys with the default argument under its own name."""
        problems = self.reader.problems
        if isinstance(node, Items) or is_null(node):
            problems.fail(node.position, "a step is a task's name or a mapping, such as { log: hello }")
        if isinstance(node, Scalar):
            return self._task_name(node), {}
        entries = dict(node.entries)
        if named := node.get("task"):
            del entries["task"]
            return self._task_name(named), entries
        if next(iter(entries), None) == "task":
            problems.fail(entries["task"].key.position, "task: it is empty")
        naming = [key for key in entries if key.lower() in self.registry.tasks]
        if len(naming) > 1:
            naming.sort(key=lambda key: (key.lower() == "publish", self.registry.gives_way(key)))
        key = naming[0] if naming else None
        if key is None or self._follows_a_typo(key, node):
            unknown = next((e.key for k, e in entries.items() if k not in _OPTIONS and not k.startswith("x-")), None)
            if unknown is None:
                problems.fail(node.position, "this step names no task")
            self._task_name(unknown)
        assert key is not None
        name, entry = key.lower(), entries.pop(key)
        declaration = self.registry.tasks[name]
        if not is_null(entry.value):
            if not declaration.default_argument:
                problems.fail(entry.value.position, f"the task {name!r} takes no value after its name")
            structure = None if isinstance(entry.value, Scalar) else declaration.structure_argument
            default = fields_of(declaration)[structure or declaration.default_argument].keys[0]
            if default in entries:
                problems.fail(entries[default].key.position, f"{default!r} is already given, after {key!r}")
            entries[default] = entry
        return name, entries

    def _follows_a_typo(self, key: str, step: Table) -> bool:
        """In `{ selct: a, publish: b }` the fault is the first key, not a missing argument of `publish`."""
        if key != "publish" or (first := next(iter(step.entries))) == key:
            return False
        arguments = {key for field in fields_of(self.registry.tasks["publish"]).values() for key in field.keys}
        return first not in {*arguments, *_OPTIONS} and not first.startswith("x-")

    def _task_name(self, node: Node) -> str:
        name = self.reader.text(node, "task")
        if name.lower() in self.registry.tasks:
            return name.lower()
        if name.endswith(",") and name[:-1].lower() in self.registry.tasks:
            self.reader.problems.fail(node.position, COMMA)
        self.reader.problems.fail(node.position, f"unknown task {name!r}{did_you_mean(name, self.registry.tasks)}")

    def _check_fields(self, entries: dict[str, Entry], for_task: dict[str, Entry], task: Loaded[Task] | None) -> None:
        waits = task is None or "publish" in entries or any(bound.reads for bound in task.bound.values())
        with suppress(ArgumentError):  # a binding that cannot be read is reported along with its argument
            found = set(misread_fields(entries, for_task, self.reader.namespaces, waits=waits))
            self.reader.problems.found |= found
            if not all(problem.warning for problem in found):
                raise ReportedError

    def _options(
        self, reader: Reader, entries: dict[str, Entry], position: Position, address: str
    ) -> Loaded[StepOptions]:
        if not entries:
            return Loaded(StepOptions(), {}, position, {})
        loaded = reader.group(StepOptions, entries, position, "a step")
        options, problems = loaded.fixed, self.reader.problems
        if options.else_ is not None and options.if_ is None:
            problems.error(loaded.where("else_"), "'else' needs 'if'")
        if options.await_ and options.publish is None:
            problems.error(loaded.where("await_"), "'await' needs 'publish'")
        if options.into is not None and options.into is not BOUND and options.into.is_store:
            problems.error(loaded.where("into"), "into: it cannot write to a store; use the task `set`")
        if options.into is not None and options.keep_result is False:
            problems.error(loaded.where("into"), "'into' keeps the result, so it cannot go with 'keepResult: false'")
        for name in ("empty", "aborted"):
            if name in loaded.given and not address.startswith("then."):
                problems.error(loaded.where(name), f"{name!r} works only in `then`")
        if options.if_ is not None:
            try:
                check_condition(options.if_, self.reader.namespaces.reads_constants)
            except ArgumentError as error:
                problems.error(loaded.where("if_"), f"if: {error}")
        self.uses.awaits_bound_topic |= options.publish is BOUND and options.await_ is not False
        if isinstance(options.publish, str):
            with suppress(ValueError):
                queue = self.reader.find_service("queue", QueueService)
                assert isinstance(queue, QueueService)
                awaited = options.await_ is True
                self.uses.awaits_bound_topic |= options.await_ is BOUND
                publication = Publication(options.publish, queue, awaited, loaded.where("publish"), address)
                self.uses.publications.append(publication)
        return loaded

    def _prepare(self, step: Step, ends_chain: bool) -> None:
        for bound in (*step.task.bound.values(), *step.options.bound.values()):
            for read in bound.reads:
                self.uses.services.add(read.store)
                step.accesses.append(read.access)
        module = type(step.task.fixed).__module__
        if not module.startswith("foopipes.") and (source := getattr(sys.modules.get(module), "__file__", None)):
            self.uses.plugin_sources.add(Path(source))
        try:
            step.task.fixed.prepare(setup := StepSetup(self, step, ends_chain))
            if setup.may_read_any_constant:
                self.reader.namespaces.reads_constants(None)
        except FoopipesError as error:
            if any(isinstance(value, Service) and value.is_stand_in for value in vars(step.task.fixed).values()):
                raise ReportedError from None
            self.reader.problems.fail(step.task.where(getattr(error, "argument", None)), str(error))
        except Exception as error:  # a plugin's fault
            self.reader.problems.fail(step.position, f"the task {step.name!r} failed to load: {error!r}")


class StepSetup(Setup):
    def __init__(self, chains: ChainReader, step: Step, ends_chain: bool) -> None:
        self._problems, self._uses = chains.reader.problems, chains.uses
        self._task: Loaded[Task] = step.task
        self._options = step.options.fixed
        self._accesses, self._calls = step.accesses, step.calls
        self.folder = chains.folder
        self._find_service = chains.reader.find_service
        self._namespaces = chains.reader.namespaces
        self._took_constants = self._named_constants = False
        self.pipeline = chains.pipeline
        self.address = step.address
        self.position = str(step.position)
        self.name = step.name
        self.handles_failure = self._options.retries is not None or self._options.fail_on_error is not True
        self.delivering = step.address.startswith(("from.", "do.", "to."))
        self.is_last = ends_chain and self._options.publish is None

    @property
    def config(self) -> Mapping[str, Any]:
        self._took_constants = True
        return self._namespaces.config

    @property
    def fields_read(self) -> Set[str]:
        self._uses.needs_fields_read = True
        return self._uses.fields_read

    def reads_fields(self, names: Iterable[str]) -> None:
        self._uses.fields_read.update(names)

    @property
    def may_read_any_constant(self) -> bool:
        return self._took_constants and not self._named_constants

    def reads_constants(self, names: Iterable[str] | None) -> None:
        self._named_constants = True
        self._namespaces.reads_constants(names)

    def given(self, argument: str) -> bool:
        return argument in self._task.given

    def written_start(self, argument: str) -> str:
        bound = self._task.bound.get(argument)
        return getattr(self._task.fixed, argument) if bound is None else bound.template.prefix if bound.template else ""

    def warn(self, message: str, argument: str | None = None) -> None:
        self._problems.warn(self._task.where(argument), message)

    async def retrying(self, run: RunContext, attempt: Callable[[], Awaitable[T]]) -> T:
        retries: Any = self._options.retries
        interval: Any = self._options.retry_interval
        if BOUND in (retries, interval):  # known only to the engine, which then retries the whole step
            return await attempt()
        return await retrying(attempt, retries, interval, run)

    def watch(self, file: Path) -> None:
        self._uses.files.add(file)

    def publishes(self, topic: str, service: QueueService, *, awaited: bool) -> None:
        if BOUND in (topic, service, awaited):
            self._uses.awaits_bound_topic |= awaited is not False
        if BOUND not in (topic, service):
            self._uses.publications.append(
                Publication(topic, service, awaited is True, self._where_default(), self.address)
            )

    def sets_state(self, argument: str, *, keep: bool = False) -> Store | None:
        if bound := self._task.bound.get(argument):
            store, key = bound.store, bound.template
        else:
            target = getattr(self._task.fixed, argument)
            store, key = (target.namespace, KeyTemplate(target.keys[0])) if target.is_store else (None, None)
        if store and key:
            self._uses.services.add(store)
            self._uses.sets_fixed_key |= not key.rest
            self._accesses.append(KeyAccess.of(store, "", "", key, writing=True, keep=keep))
            return cast(Store, self._find_service(store, Store))
        return None

    def touches(self, store: Store, index: str, data_type: str, key_argument: str, *, writing: bool) -> None:
        bound = self._task.bound.get(key_argument)
        key = bound.template if bound else KeyTemplate(getattr(self._task.fixed, key_argument))
        assert key
        name = BOUND if store is BOUND else store.name
        self._accesses.append(KeyAccess.of(name, index, data_type, key, writing=writing))

    def calls(self, pipeline: str) -> None:
        self._calls.append(pipeline)
        if pipeline is BOUND:
            self._uses.calls_bound_pipeline = True
        else:
            self._uses.calls.append((pipeline, self._where_default()))

    def only_once(self, what: Hashable) -> str | None:
        first = self._uses.once.setdefault(what, self.position)
        return None if first is self.position else first

    def _where_default(self) -> Position:
        return self._task.where(self._task.fixed.default_argument)
