"""Turns one conversation's messages into turns: OpenAI's Chat and Responses forms, and Anthropic's."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from agent_otel.engine import failures
from agent_otel.engine.calls import UNSEEN, Arguments, read_arguments, tool_call
from agent_otel.engine.content import clean_name
from agent_otel.engine.replies import Message, message_reply, read_message, text_of
from agent_otel.engine.turns import ToolCall, Turn
from agent_otel.offline.errors import quoted
from agent_otel.offline.readers.facts import OF_A_CONVERSATION, read_facts
from agent_otel.offline.values import as_flag, as_time

_ANSWERED_BY_THE_CALLER = frozenset(
    {
        "function_call",
        "custom_tool_call",
        "computer_call",
        "shell_call",
        "local_shell_call",
        "apply_patch_call",
    }
)
_OTHER_ROLES = frozenset({"user", "system", "developer", "human"})
_TIME_KEYS = ("timestamp", "created_at", "created", "time")
_ERROR_KEYS = ("error", "is_error", "isError")
_ONLY_CALLS = Message(None, asks_for_tools=True)


@dataclass(slots=True)
class _Request:
    """A call that the model asked for."""

    id: str | None
    name: str
    arguments: Arguments
    call: ToolCall | None = None
    """Set once it has its result."""


@dataclass(slots=True)
class _Response:
    """One model response, which is one turn."""

    said: Message
    facts: dict[str, Any]
    started: float | None
    ended: float | None
    requests: list[_Request] = field(default_factory=list)


class Transcript:
    """Takes messages one at a time, and keeps only bounded copies of them."""

    def __init__(self, conversation: str | None, record: Mapping[str, Any], notes: Counter[str]) -> None:
        self._notes = notes
        self._facts = {"conversation": conversation, **read_facts(record, notes, OF_A_CONVERSATION)}
        self._declared = _declared_tools(record.get("tools"))
        self._responses: deque[_Response] = deque()
        self._unanswered: dict[str | None, list[tuple[_Response, _Request]]] = {}
        self._time: float | None = None
        self._previous = ""
        """`message` or `call`, while nothing but the model's own items has followed a response."""

    def add(self, message: Any) -> None:
        """Raises ValueError, to be read after the words `message 3`."""
        if not isinstance(message, Mapping):
            raise ValueError(f"is {quoted(message)}, not an object")
        role, kind, time = message.get("role"), message.get("type"), _time_of(message)
        if isinstance(role, str):
            self._add_message(message, role.strip().lower(), time)
        elif not isinstance(kind, str) or kind == "message":
            raise ValueError('has no "role"')
        elif kind.endswith("_call"):
            self._add_call_item(message, kind, time)
        elif kind.endswith(("_call_output", "_call_result")):
            self._previous = ""
            self._answer(message.get("call_id"), message, message.get("output"), time)
        else:
            if kind != "reasoning":
                self._notes[f"Items of the unknown type {quoted(kind)}, which were left out"] += 1
            return
        if time is not None and self._time is not None and time < self._time and role == "assistant":
            self._notes["Assistant messages dated before the message above, and read in the order given"] += 1
        self._time = time

    def take(self, *, ended: bool) -> Iterator[Turn]:
        """The turns that no later message can change."""
        responses = self._responses
        while responses and (ended or (len(responses) > 1 and all(r.call for r in responses[0].requests))):
            yield self._turn(responses.popleft())

    def _add_message(self, message: Mapping[str, Any], role: str, time: float | None) -> None:
        content = message.get("content")
        blocks = _blocks(content)
        if role in ("tool", "function"):
            if not any(block["type"] == "tool_result" for block in blocks):
                self._answer(message.get("tool_call_id", message.get("call_id")), message, content, time)
        elif role == "assistant":
            self._respond(message, blocks, time)
        elif role not in _OTHER_ROLES:
            self._notes[f"Messages with the unknown role {quoted(role)}, which were left out"] += 1
        self._previous = "message" if role == "assistant" else ""
        for block in blocks:
            if block["type"].endswith("tool_result"):
                self._answer(block.get("tool_use_id"), block, block.get("content"), time)

    def _respond(self, message: Mapping[str, Any], blocks: list[Any], time: float | None) -> None:
        requests = _requests(message, blocks)
        content = message.get("content")
        content = blocks if isinstance(content, dict) else content
        said = read_message({**message, "role": "assistant", "content": content, "choices": None})
        assert said is not None
        facts = read_facts(message, self._notes)
        if isinstance(name := message.get("name"), str) and name:
            facts.setdefault("agent", clean_name(name))
        if self._previous == "call":
            response = self._responses[-1]
            response.said, response.facts = said._replace(asks_for_tools=True), response.facts | facts
        else:
            self._responses.append(response := _Response(said, facts, self._time, time))
        for request in requests:
            self._ask(response, request)

    def _add_call_item(self, item: Mapping[str, Any], kind: str, time: float | None) -> None:
        """The Responses API lists a response's text and each of its calls as separate items."""
        name = item.get("name") if kind == "function_call" else item.get("name") or kind.removesuffix("_call")
        request = _request(item.get("call_id", item.get("id")), name, item)
        if not self._previous:
            self._responses.append(_Response(_ONLY_CALLS, read_facts(item, self._notes), self._time, time))
        response, self._previous = self._responses[-1], "call"
        response.said = response.said._replace(asks_for_tools=True)
        if kind in _ANSWERED_BY_THE_CALLER:
            self._ask(response, request)
        else:  # a hosted tool, whose item holds its result
            response.requests.append(request)
            request.call = self._call(request, item, item.get("output", UNSEEN), None)

    def _ask(self, response: _Response, request: _Request) -> None:
        response.requests.append(request)
        self._unanswered.setdefault(request.id, []).append((response, request))

    def _answer(self, call_id: Any, answer: Mapping[str, Any], result: Any, time: float | None) -> None:
        if (found := self._asked(_call_id(call_id), answer.get("name"))) is None:
            self._notes["Tool results that answer no call, and were left out"] += 1
            return
        response, request = found
        waiting = self._unanswered[request.id]
        del waiting[next(at for at in reversed(range(len(waiting))) if waiting[at][1] is request)]
        if not waiting:
            del self._unanswered[request.id]
        if type(result) is list and len(_blocks(result)) == len(result):
            result = text_of(result) or result or ""
        request.call = self._call(request, answer, result, _between(response.ended, time))

    def _asked(self, call_id: str | None, name: Any) -> tuple[_Response, _Request] | None:
        """Logs reuse call ids or have none, so a result answers the latest response that waits for one."""
        waiting = self._unanswered.get(call_id) if call_id else None
        if waiting:
            response = waiting[-1][0]
        elif self._responses:
            response = self._responses[-1]
        else:
            return None
        fitting = None
        for request in response.requests:
            if request.call is None and (request.id == call_id or not (waiting or (request.id and call_id))):
                if name is None or request.name == name:
                    return response, request
                fitting = fitting or (response, request)
        return fitting

    def _call(
        self, request: _Request, answer: Mapping[str, Any], result: Any, seconds: float | None
    ) -> ToolCall:
        result, error = outcome_of(answer, result)
        # The calls of one response have no start times: all were asked for at once, so none retries another.
        return tool_call(
            request.name, request.arguments, result, error=error, fault=self._fault(request), seconds=seconds
        )

    def _turn(self, response: _Response) -> Turn:
        calls = [
            request.call
            or tool_call(request.name, request.arguments, fault=self._fault(request), interrupted=True)
            for request in response.requests
        ]
        return Turn(
            calls=tuple(calls),
            reply=message_reply(response.said),
            started=response.started,
            ended=response.ended,
            seconds=_between(response.started, response.ended),
            input_tokens=response.said.input_tokens,
            output_tokens=response.said.output_tokens,
            **(self._facts | response.facts),
        )

    def _fault(self, request: _Request) -> str | None:
        if self._declared is None:
            return None
        if request.name not in self._declared:
            return failures.UNKNOWN_TOOL
        schema, given = self._declared[request.name], request.arguments.values
        if not isinstance(schema, dict) or not request.arguments.complete:
            return None
        required, known = schema.get("required"), schema.get("properties")
        missing = isinstance(required, list) and any(str(name) not in given for name in required)
        closed = isinstance(known, dict) and schema.get("additionalProperties") is False
        unexpected = closed and any(name not in schema["properties"] for name in given)
        return failures.INVALID_ARGUMENTS if missing or unexpected else None


def outcome_of(answer: Mapping[str, Any], result: Any) -> tuple[Any, str | None]:
    """A call's result and its `error.type`. A failure without a result has its error's text for one."""
    if not _has_failed(answer, result):
        return result, None
    if result in (None, "", UNSEEN) and as_flag(answer.get("error")) is None:
        result = answer.get("error") or result
    return result, failures.RETURNED_ERROR


def _has_failed(answer: Mapping[str, Any], result: Any) -> bool:
    """What the log says about a call counts for more than how its result looks."""
    for key in _ERROR_KEYS:
        if (said := answer.get(key)) is not None and said != "":
            return bool(said) if (flag := as_flag(said)) is None else flag
    status = answer.get("status")
    return (isinstance(status, str) and status.lower() in ("error", "failed")) or failures.is_error_result(
        result
    )


def _blocks(content: Any) -> list[Any]:
    """The typed parts of a message's content."""
    if content is None or type(content) is str:
        return []
    parts = content if isinstance(content, list) else [content]
    return [part for part in parts if isinstance(part, dict) and isinstance(part.get("type"), str)]


def _requests(message: Mapping[str, Any], blocks: list[Any]) -> list[_Request]:
    calls = message.get("tool_calls") or message.get("function_call")
    if not calls:
        calls = [block for block in blocks if block["type"].endswith("tool_use")]
    elif isinstance(calls, dict):
        calls = [calls]
    if not isinstance(calls, list):
        raise ValueError(f'has {quoted(calls)} for "tool_calls", which must be a list')
    requests = []
    for call in calls:
        function = (call.get("function") or call.get("custom") or call) if isinstance(call, dict) else None
        if not isinstance(function, dict):
            raise ValueError(f"has {quoted(call)} for a tool call, which must be an object with a name")
        requests.append(_request(call.get("id"), function.get("name"), function))
    return requests


def _request(call_id: Any, name: Any, call: Mapping[str, Any]) -> _Request:
    if not isinstance(name, str):
        raise ValueError("has a tool call with no name")
    arguments = call.get("arguments", UNSEEN)
    if arguments is UNSEEN:
        arguments = call.get("input", call.get("args", call.get("action", UNSEEN)))
        # A custom tool takes free text, which is not JSON gone wrong.
        arguments = {"": arguments} if isinstance(arguments, str) else arguments
    return _Request(_call_id(call_id), name, read_arguments(arguments))


def _call_id(value: Any) -> str | None:
    return None if value is None else str(value) or None


def _declared_tools(tools: Any) -> dict[str, Any] | None:
    """Each tool's parameter schema, where the record lists all that the model was offered."""
    if not isinstance(tools, list):
        return None
    functions = [tool.get("function", tool) if isinstance(tool, dict) else None for tool in tools]
    named = [tool for tool in functions if isinstance(tool, dict) and isinstance(tool.get("name"), str)]
    if not named or len(named) < len(tools):
        return None
    return {tool["name"]: tool.get("parameters") or tool.get("input_schema") for tool in named}


def _time_of(message: Mapping[str, Any]) -> float | None:
    for key in _TIME_KEYS:
        if key in message:
            return as_time(message[key])
    return None


def _between(start: float | None, end: float | None) -> float | None:
    return None if start is None or end is None or end < start else end - start
