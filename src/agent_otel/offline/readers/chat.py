"""Chat logs: one conversation per record, one turn per assistant message."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from agent_otel.engine import failures
from agent_otel.engine.calls import UNSEEN, Arguments, read_arguments, tool_call
from agent_otel.engine.content import clean_name
from agent_otel.engine.replies import message_reply, read_message, text_of
from agent_otel.engine.turns import DEFAULT_AGENT, ToolCall, Turn


@dataclass(slots=True)
class _Request:
    """A call that an assistant message asked for, and the message that answered it."""

    name: str
    arguments: Arguments
    answer: Mapping[str, Any] | None = None


@dataclass(slots=True)
class _Step:
    message: Mapping[str, Any]
    started: float | None
    ended: float | None
    requests: list[_Request] = field(default_factory=list)


def read_conversation(record: Mapping[str, Any], conversation: str | None) -> Iterator[Turn]:
    """Raises ValueError, naming the message, if the record is not a conversation."""
    declared = _declared_tools(record.get("tools"))
    for step in _steps(record["messages"]):
        yield _turn(step, record, conversation, declared)


def _steps(messages: Any) -> list[_Step]:
    if not isinstance(messages, list):
        raise ValueError(f'"messages" must be a list, not {type(messages).__name__}')
    steps: list[_Step] = []
    unanswered: dict[str, list[_Request]] = {}
    previous_time = None
    for number, message in enumerate(messages, 1):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise ValueError(f'message {number} is not an object with a "role"')
        time = _time(message.get("timestamp"))
        if message["role"] == "assistant":
            steps.append(step := _Step(message, previous_time, time))
            for call in message.get("tool_calls") or ():
                function = call.get("function", call) if isinstance(call, dict) else None
                if not isinstance(function, dict) or not isinstance(function.get("name"), str):
                    raise ValueError(f"message {number} has a tool call with no name")
                request = _Request(function["name"], read_arguments(function.get("arguments", UNSEEN)))
                step.requests.append(request)
                unanswered.setdefault(str(call.get("id")), []).append(request)
        elif message["role"] == "tool" and (waiting := unanswered.get(str(message.get("tool_call_id")))):
            # Logs reuse call ids, so a result belongs to the latest unanswered call.
            waiting.pop().answer = message
        previous_time = time
    return steps


def _turn(
    step: _Step, record: Mapping[str, Any], conversation: str | None, declared: Mapping[str, Any] | None
) -> Turn:
    said = read_message(step.message)
    assert said is not None
    agent, handoff_to = step.message.get("name") or record.get("agent"), step.message.get("handoff_to")
    return Turn(
        agent=clean_name(agent) if isinstance(agent, str) else DEFAULT_AGENT,
        conversation=conversation,
        calls=tuple([_call(request, step.ended, declared) for request in step.requests]),
        reply=message_reply(said),
        started=step.started,
        ended=step.ended,
        seconds=_between(step.started, step.ended),
        input_tokens=said.input_tokens,
        output_tokens=said.output_tokens,
        handoff_to=clean_name(handoff_to) if isinstance(handoff_to, str) else None,
    )


def _call(request: _Request, asked_at: float | None, declared: Mapping[str, Any] | None) -> ToolCall:
    fault = None if declared is None else _fault(request, declared)
    if request.answer is None:
        return tool_call(request.name, request.arguments, fault=fault, interrupted=True)
    result = request.answer.get("content")
    result = text_of(result) or result
    flag = request.answer.get("error", request.answer.get("is_error"))
    failed = failures.is_error_result(result) if flag is None else bool(flag)
    # The calls of one message have no start times: all were asked for at once, so none retries another.
    return tool_call(
        request.name,
        request.arguments,
        result,
        error=failures.RETURNED_ERROR if failed else None,
        fault=fault,
        seconds=_between(asked_at, _time(request.answer.get("timestamp"))),
    )


def _declared_tools(tools: Any) -> dict[str, Any] | None:
    """Each tool's parameter schema, where the record lists what the model was offered."""
    if not isinstance(tools, list):
        return None
    functions = [tool.get("function", tool) for tool in tools if isinstance(tool, dict)]
    named = [tool for tool in functions if isinstance(tool, dict) and isinstance(tool.get("name"), str)]
    return {tool["name"]: tool.get("parameters") or tool.get("input_schema") for tool in named} or None


def _fault(request: _Request, declared: Mapping[str, Any]) -> str | None:
    if request.name not in declared:
        return failures.UNKNOWN_TOOL
    schema, given = declared[request.name], request.arguments.values
    if not isinstance(schema, dict) or not request.arguments.complete:
        return None
    required, known = schema.get("required"), schema.get("properties")
    missing = isinstance(required, list) and any(str(name) not in given for name in required)
    closed = isinstance(known, dict) and schema.get("additionalProperties") is False
    unexpected = closed and any(name not in schema["properties"] for name in given)
    return failures.INVALID_ARGUMENTS if missing or unexpected else None


def _time(value: Any) -> float | None:
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value)
        except ValueError:
            return None
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if type(value) in (int, float):
        return float(value) / 1000 if value > 1e11 else float(value)  # no log is from the year 5000
    return None


def _between(start: float | None, end: float | None) -> float | None:
    return None if start is None or end is None or end < start else end - start
