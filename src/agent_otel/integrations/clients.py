"""The openai and anthropic clients, which share a design: every API call passes through `request`."""

import inspect
import weakref
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from functools import partial
from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import set_span_in_context

from agent_otel.engine.replies import read_message
from agent_otel.integrations import loose_steps, wire
from agent_otel.integrations.around import Invocation, around, around_async, contained
from agent_otel.integrations.runs import run_in
from agent_otel.integrations.seams import Seam, Wrapping
from agent_otel.integrations.steps import ResponseFailed, Step
from agent_otel.integrations.streams import Pieces
from agent_otel.tracing.conversations import named
from agent_otel.tracing.scopes import SCOPE_KEY, Scope


def wrap_client(package: str, *paths: str) -> Wrapping:
    # The copies that `with_options` makes share their HTTP client.
    wrapping = Wrapping(package, ["SyncAPIClient", "AsyncAPIClient"], lambda client: client._client)
    begin = partial(_begin, wrapping, paths)
    wrapping.seams += [
        Seam(f"{package}._base_client", "SyncAPIClient.request", around(begin)),
        Seam(f"{package}._base_client", "AsyncAPIClient.request", around_async(begin)),
    ]
    return wrapping


def _begin(wrapping: Wrapping, paths: tuple[str, ...], invocation: Invocation) -> Scope | None:
    options, speaker = invocation.argument(1, "options"), loose_steps.speaker.get()
    body = options.json_data
    if options.method != "post" or options.url.partition("?")[0] not in paths or not isinstance(body, dict):
        return None
    if (speaker and speaker.speaking) or body.get("background") is True:
        return None
    if not (wrapping.covers(invocation.instance) or run_in(invocation.context)):
        return None
    stored = body.get("conversation")
    step = loose_steps.begin_step(
        invocation.recorder,
        invocation.context,
        wire.answers_in(body.get("messages") or body.get("input")),
        bool(wire.items(body.get("tools"))),
        named(stored if isinstance(stored, str) else wire.field(stored, "id")),
    )
    return None if step is None else _Exchange(step, body, invocation.context)


class _Exchange(Scope):
    """One request and its response, which may be streamed long after `request` has returned."""

    def __init__(self, step: Step, body: dict[str, Any], context: Context) -> None:
        Scope.__init__(self, None)
        self.context = set_span_in_context(step.turn.span, Context({**context, SCOPE_KEY: step.turn}))
        self._step = step
        # A stored prompt brings tools of its own.
        self._offered = None if body.get("prompt") else wire.offered_tools(body.get("tools"))
        self._streamed = body.get("stream") is True
        self._pieces = Pieces(bool(wire.field(body, "stream_options", "include_usage")))
        self._abandoned: weakref.finalize[Any, Any] | None = None

    def succeed(self, result: object) -> None:
        try:
            self._follow(result)
        except Exception:
            self.fail(KeyboardInterrupt())
            self._step.recorder.fault("reading a response")

    def fail(self, error: BaseException) -> None:
        if self.open:
            self.open = False
            cut_short = KeyboardInterrupt() if isinstance(error, GeneratorExit) else error
            contained(loose_steps.end_step)(self._step, None if self._step.responded else cut_short)

    def _follow(self, result: Any) -> None:
        if hasattr(type(result), "__next__"):
            result._iterator = self._relay(result._iterator)
        elif hasattr(type(result), "__anext__"):
            result._iterator = self._relay_async(result._iterator)
        elif not hasattr(type(result), "http_request"):
            self._hear(result)
            return
        elif not self._streamed and result.http_response.is_closed:
            self._hear(result.http_response.json())
            return
        else:
            self._follow_parsed(result)
        if self._abandoned is not None:
            self._abandoned.detach()
        self._abandoned = weakref.finalize(result, self.fail, GeneratorExit())
        self._abandoned.atexit = False

    def _follow_parsed(self, raw: Any) -> None:
        """`with_raw_response` and `with_streaming_response` leave the reading to the application."""
        parse, unread = raw.parse, True

        def follow(parsed: Any) -> Any:
            nonlocal unread
            if unread:
                unread = False
                self.succeed(parsed)
            return parsed

        async def parse_async(**options: Any) -> Any:
            return follow(await parse(**options))

        def parse_sync(**options: Any) -> Any:
            return follow(parse(**options))

        raw.parse = parse_async if inspect.iscoroutinefunction(parse) else parse_sync

    def _hear(self, response: Any, *, final: bool = True) -> None:
        step = self._step
        if wire.field(response, "status") == "failed":
            self.fail(ResponseFailed())
            return
        requests = [] if step.responded else wire.requests_in(response)
        step.hear(read_message(response), [wire.check(request, self._offered) for request in requests])
        if final:
            self.open = False
            loose_steps.end_step(step)

    def _take(self, event: Any) -> None:
        """Acts before the application sees the event, since it may stop reading at the last one."""
        if self.open:
            pieces = self._pieces
            pieces.add(event)
            if pieces.failed:
                self.fail(ResponseFailed())
            elif pieces.response is not None:
                self._hear(pieces.response, final=pieces.complete)

    def _drained(self) -> None:
        if self.open:
            if self._pieces.response is None:
                self._pieces.finish()
            self._hear(self._pieces.response)

    def _relay(self, events: Iterator[Any]) -> Generator[Any, None, None]:
        take, step = contained(self._take), self._step
        try:
            for event in events:
                take(event)
                handed_over = step.recorder.clock()
                yield event
                step.waited += step.recorder.clock() - handed_over
        except BaseException as error:
            self.fail(error)
            raise
        finally:
            getattr(events, "close", lambda: None)()
        contained(self._drained)()

    async def _relay_async(self, events: AsyncIterator[Any]) -> AsyncGenerator[Any, None]:
        take, step = contained(self._take), self._step
        try:
            async for event in events:
                take(event)
                handed_over = step.recorder.clock()
                yield event
                step.waited += step.recorder.clock() - handed_over
        except BaseException as error:
            self.fail(error)
            raise
        finally:
            if hasattr(events, "aclose"):
                await events.aclose()
        contained(self._drained)()
