"""Reads the requests and responses of OpenAI's and Anthropic's APIs, as objects or as dicts."""

from collections.abc import Iterator, Mapping
from typing import Any

from agent_otel.engine import failures
from agent_otel.engine.calls import UNSEEN
from agent_otel.engine.content import fields_of
from agent_otel.engine.replies import text_of
from agent_otel.integrations.loose_steps import Answer
from agent_otel.integrations.steps import Request

MAX_RECENT = 256


def field(value: Any, *path: str) -> Any:
    for name in path:
        value = (fields_of(value) or {}).get(name)
    return value


def items(value: Any) -> list[Any] | tuple[Any, ...]:
    """Any other iterable could be used up by looking at it."""
    return value if isinstance(value, (list, tuple)) else ()


def requests_in(response: Any) -> list[Request]:
    """The calls that the application is to run. Those that the provider ran itself are left out."""
    if choices := items(field(response, "choices")):
        return [_chat_request(call) for call in items(field(choices[0], "message", "tool_calls"))]
    blocks = [block for block in items(field(response, "content")) if field(block, "type") == "tool_use"]
    return [Request(field(b, "id"), field(b, "name"), field(b, "input")) for b in blocks] + [
        _responses_request(item)
        for item in items(field(response, "output"))
        if str(field(item, "type")).endswith("_call")
        and field(item, "call_id")
        and field(item, "execution") != "server"
    ]


def _chat_request(call: Any) -> Request:
    if (custom := field(call, "custom")) is not None:
        return Request(field(call, "id"), field(custom, "name"), {"input": field(custom, "input")})
    return Request(field(call, "id"), field(call, "function", "name"), field(call, "function", "arguments"))


def _responses_request(item: Any) -> Request:
    name, arguments = (
        field(item, "name") or field(item, "type").removesuffix("_call"),
        field(item, "arguments"),
    )
    if arguments is None:
        given = {key: field(item, key) for key in ("input", "action", "actions", "operation")}
        arguments = {key: value for key, value in given.items() if value is not None} or UNSEEN
    return Request(field(item, "call_id"), name, arguments)


def answers_in(history: Any) -> Iterator[Answer]:
    """The tool results in a request's `messages` or `input`, latest first."""
    for entry in reversed(items(history)[-MAX_RECENT:]):
        if field(entry, "role") == "tool":
            yield Answer(field(entry, "tool_call_id"), result_in(field(entry, "content")))
        elif str(field(entry, "type")).endswith("_call_output"):
            failed = True if field(entry, "status") == "failed" else None
            yield Answer(field(entry, "call_id"), result_in(field(entry, "output")), failed)
        elif field(entry, "role") == "user":
            for block in items(field(entry, "content")):
                if field(block, "type") == "tool_result":
                    result = result_in(field(block, "content"))
                    yield Answer(field(block, "tool_use_id"), result, field(block, "is_error") or None)


def result_in(content: Any) -> object:
    return text_of(content) or content


def offered_tools(tools: Any) -> dict[str, Any] | None:
    """Each tool's parameter schema by name. None if the model may know of tools that are not listed."""
    named = [field(tool, "function") or field(tool, "custom") or tool for tool in items(tools)]
    if not named or any(not field(tool, "name") or field(tool, "tools") for tool in named):
        return None
    return {field(tool, "name"): field(tool, "parameters") or field(tool, "input_schema") for tool in named}


def check(request: Request, offered: Mapping[str, Any] | None) -> Request:
    """Notes a call that names no tool on offer, or whose argument names do not fit."""
    if offered is None or request.fault:
        return request
    schema, given = offered.get(request.name), request.arguments.values.keys()
    if request.name not in offered:
        request.fault = failures.UNKNOWN_TOOL
    elif request.arguments.complete and isinstance(schema, dict):
        allowed = schema.get("properties", ()) if schema.get("additionalProperties") is False else given
        if set(items(schema.get("required"))) - given or given - set(allowed):
            request.fault = failures.INVALID_ARGUMENTS
    return request
