"""The `httpget` and `http` tasks."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

from annotated_types import Ge, Le
from msgspec.structs import replace

from foopipes.api import (
    BOUND,
    EMPTY,
    MISSING,
    ROW_FORMATS,
    TRACEPARENT,
    ArgumentError,
    DefaultService,
    Effect,
    HttpClient,
    HttpRequest,
    HttpResponse,
    Item,
    Malformed,
    Mark,
    Outputs,
    Period,
    Query,
    ReadFormat,
    ReadOptions,
    RunContext,
    Setup,
    Task,
    TaskError,
    Url,
    WriteOptions,
    WriteTarget,
    checked_headers,
    current_run,
    format_by_name,
)
from foopipes.connectors.http.bodies import BodyForm, Upload, encode_body, has_body
from foopipes.connectors.http.headers import build_headers
from foopipes.connectors.http.paging import Pager, PageRequest, Paginate
from foopipes.connectors.http.polling import Poll, Poller
from foopipes.connectors.http.responses import Answer, read_answer
from foopipes.connectors.http.urls import credentials_in

T = TypeVar("T")
Status = Annotated[int, Ge(100), Le(599)]

_STREAMED = ("lines", "jsonl", "csv")
_WRITTEN_AS_FILES = ("auto", "json", "xml", "csv", "xlsx")


class Http(ReadOptions, WriteOptions, Task, names=("httpget", "http"), default="url"):
    """Sends a request and outputs the body of the response, or null if that is empty.

    It sets `metadata:response` to `{status, headers, url}`. A 304 outputs nothing. Other statuses from 300 up fail,
    and of those 408, 5xx and rate limits are retried. While the server is down, the request waits.
    Redirects are followed, and another origin gets none of the credentials or headers.

    ```yaml
    pipelines:
      - when: [{ queue: sync }]
        from:
          - httpget: "https://example.com/api/orders"
            query: { since: "#{state:since}" }
            paginate: { cursor: next, param: after }
        do:
          - select: "orders[*]"
        to:
          - { http: "https://example.org/orders/#{id}", method: put }
    ```
    """

    own_arguments = frozenset({"timeout"})

    url: Url
    """An http or https URL, or one that goes on from the service's `baseUrl`."""
    service: Annotated[HttpClient, DefaultService("http")]
    """The http service whose address, credentials and limits apply."""
    method: Literal["get", "post", "put", "delete", "patch", "head"] = "get"
    """The request's method."""
    headers: Mapping[str, str | None] = EMPTY
    """Added to the service's. A null value is left out."""
    query: Query = EMPTY
    """Parameters for the URL, in place of any with the same names. A null value is left out, and a list repeats."""
    user: Annotated[str | None, Mark.SECRET] = None
    """`name:password`, for basic authentication."""
    body: BodyForm | Mapping[str, Any] = "auto"
    """How the data is sent, or an object to send as JSON in its place. `auto` sends none for get, head and delete,
    and otherwise JSON or the bytes."""
    upload: Upload | None = None
    """Sends the data, written as `body` says, as a file in a multipart form."""
    format: Literal["auto", ReadFormat] = "auto"
    """How the response is read. `auto` goes by its Content-Type: JSON, XML, or else bytes."""
    allow_status: Sequence[Status] = ()
    """Statuses to output rather than fail on, or follow."""
    retry_status: Sequence[Status] = ()
    """Statuses to retry, beside 408, 429 and 5xx."""
    paginate: Paginate | None = None
    """Fetches page after page, and outputs each."""
    poll: Poll | None = None
    """Repeats the request until its answer fits, and outputs that answer."""
    timeout: Period | None = None
    """How long one request may wait for the server, in all. Default: the service's, 30 s."""

    @property
    def one_output(self) -> bool:
        return not self.paginate and self.format not in (BOUND, *ROW_FORMATS)

    def prepare(self, setup: Setup) -> None:
        self._retry, self._handles_failure = setup.retrying, setup.handles_failure
        self._url_start = setup.written_start("url") if self.url is BOUND else f"{self.url}/"
        address = str if self.service is BOUND else self.service.address
        for argument, check in ("url", address), ("headers", checked_headers):
            if (value := getattr(self, argument)) is not BOUND:
                try:
                    check(value)
                except TaskError as error:
                    raise ArgumentError(str(error), argument) from None
        allowed, retried = self.allow_status, self.retry_status
        if BOUND not in (allowed, retried) and (both := {*allowed} & {*retried}):
            raise ArgumentError(f"{min(both)} is in both allowStatus and retryStatus", "retry_status")
        self._position = setup.position
        if self.format in (BOUND, "csv", "xlsx"):
            self.prepare_reading(setup)
        if self.poll is BOUND:
            raise ArgumentError("`poll` takes no binding; its `until` can read `metadata` and `config`", "poll")
        if self.poll:
            self.poll.prepare(setup)
        if BOUND not in (self.paginate, self.format, self.body, self.method):
            self._check_combination()

    def _check_combination(self) -> None:
        form = self.body if isinstance(self.body, str) else "json"
        sends_body = has_body(form, self.method)
        if self.upload and not (sends_body and form in _WRITTEN_AS_FILES):
            raise ArgumentError("`upload` needs a method such as post, and a `body` that is no form", "upload")
        if self.paginate:
            self.paginate.check(self.format, sends_body=sends_body)

    def write_target(self, run: RunContext) -> WriteTarget | None:
        if self.method not in ("put", "patch", "delete"):
            return None
        return WriteTarget(self.service.address(self.url, self.query), replaces=False)

    def effect(self, item: Item, run: RunContext) -> Effect | None:
        if self.method == "get":
            return None
        data = self._data(item)
        request = self._request(self._address(run), data)
        headers = dict(build_headers(request.headers, request.user, run.host.secrets).values())
        is_shown_as_data = request.content_type == "application/json" or self._form(data) == "xlsx"
        body = data if is_shown_as_data else request.body or MISSING
        return Effect(f"{request.method} {request.url}", body, {"headers": headers})

    def run(self, item: Item, run: RunContext) -> Outputs:
        url, data = self._address(run), self._data(item)
        is_stream = self.paginate or self.format in ROW_FORMATS
        if is_stream or self.poll or self.upload or self.body == "xlsx":
            self._check_combination()
            return self._outputs(item, run, url) if is_stream else self._single_output(item, run, url)
        request = self._request(url, data)
        return self._with_retries(run, request, partial(self._fetch, item, run, request))

    def _data(self, item: Item) -> Any:
        return item.data if isinstance(self.body, str) else dict(self.body)

    def _form(self, data: Any) -> BodyForm:
        if self.upload and self.body == "auto":
            return format_by_name(self.upload.filename, data) or "auto"
        return self.body if isinstance(self.body, str) else "json"

    def _address(self, run: RunContext) -> str:
        url, record, secrets = self.service.address(self.url, self.query), run.record, run.host.secrets
        if "?" in url:
            for credential in credentials_in(url):
                secrets.add(credential, passing=True)
        if self.method in ("get", "head"):
            record.source_address = record.source_address or secrets.mask(url)
        else:
            record.destination_address = secrets.mask(url)
        return url

    def _request(self, url: str, data: Any) -> HttpRequest:
        form, record = self._form(data), current_run.get()
        content, media_type = (
            encode_body(data, form, self, self.upload) if has_body(form, self.method) else (None, None)
        )
        headers = checked_headers(self.headers)
        if record and (traceparent := record.traceparent) is not None:
            headers = {TRACEPARENT: traceparent, **headers}
        return HttpRequest(
            self.method.upper(),
            url,
            headers,
            content,
            media_type,
            self.user,
            timeout=self.timeout,
            streamed=self.format in _STREAMED,
            unfollowed=self.allow_status,
        )

    def _with_retries(
        self, run: RunContext, request: HttpRequest, attempt: Callable[[], Awaitable[T]]
    ) -> Coroutine[Any, Any, T]:
        """Applies the step's retries. If the config spells the origin out, it also waits while that is down."""
        handled = self._handles_failure or run.handles_failure
        return self._retry(
            run, self.service.through_outages(request, self._url_start, attempt, run, handles_failure=handled)
        )

    async def _fetch(self, item: Item, run: RunContext, request: HttpRequest) -> Item | None:
        async with self.service.send(request) as response:
            answer = await self._read(item, run, response)
        return answer.item if self._outputs_item(answer) else None

    async def _single_output(self, item: Item, run: RunContext, url: str) -> Item | None:
        """Returns the output as an item, since a stream of one would count as a fan-out."""
        outputs = [output async for output in self._outputs(item, run, url)]
        return next((output for output in outputs if isinstance(output, Item)), None)

    async def _outputs(self, item: Item, run: RunContext, url: str) -> AsyncIterator[Item | Malformed]:
        written = PageRequest(url, self._data(item))
        pager = Pager(self.paginate, written, run, self._position) if self.paginate else None
        poller = Poller(self.poll, run) if self.poll else None
        page: PageRequest | None = pager.first if pager else written
        while page:
            is_slow = self._form(page.data) == "xlsx"
            request = await asyncio.to_thread(self._request, *page) if is_slow else self._request(*page)
            request = replace(request, first_url=url)
            async with AsyncExitStack() as cleanup:
                begin = partial(self._fetch_page, item, run, request, cleanup, pager, poller)
                answer, fits, first_row = await self._with_retries(run, replace(request, url=url), begin)
                if poller and not fits:
                    await poller.rest(answer.response, answer.item)
                    continue
                poller = None  # the pages that follow are ready
                for taken in pager.take(answer) if pager else [answer]:
                    if self._outputs_item(taken):
                        yield taken.item
                if first_row and answer.rows:
                    yield first_row
                    async for row in answer.rows:
                        yield row
            page = pager.next_request(answer) if pager else None

    async def _fetch_page(
        self,
        item: Item,
        run: RunContext,
        request: HttpRequest,
        cleanup: AsyncExitStack,
        pager: Pager | None,
        poller: Poller | None,
    ) -> tuple[Answer, bool, Item | Malformed | None]:
        """Returns the answer, whether it ends the polling, and its first row.

        Nothing has been output by then, so a retry repeats nothing. `cleanup` closes a body that is still streaming.
        """
        async with AsyncExitStack() as attempt:
            answer = await self._read(item, run, await attempt.enter_async_context(self.service.send(request)))
            if poller and not poller.fits(answer):
                return answer, False, None
            if pager:
                pager.check(answer)
            first_row = await anext(answer.rows, None) if answer.rows else None
            if first_row and request.streamed:
                cleanup.push_async_exit(attempt.pop_all())
            return answer, True, first_row

    async def _read(self, item: Item, run: RunContext, response: HttpResponse) -> Answer:
        status = response.status
        if status in self.retry_status:
            raise await response.failure(run.host.secrets, transient=True)
        if status >= 300 and status != 304 and status not in self.allow_status:
            raise await response.failure(run.host.secrets)
        return await read_answer(response, item, run, self.format, self)

    def _outputs_item(self, answer: Answer) -> bool:
        is_unchanged = answer.response.status == 304 and 304 not in self.allow_status
        has_no_rows = answer.item.data is None and self.format in ROW_FORMATS
        return not (is_unchanged or has_no_rows)
