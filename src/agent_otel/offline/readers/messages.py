"""The parts of one chat message, in OpenAI's Chat and Responses forms and in Anthropic's."""

from collections.abc import Mapping
from typing import Any

from agent_otel.engine import failures
from agent_otel.engine.calls import UNSEEN, Arguments
from agent_otel.engine.replies import Message, read_message
from agent_otel.offline.errors import kind_of
from agent_otel.offline.readers.facts import TIME_KEYS
from agent_otel.offline.values import as_flag

_ERROR_KEYS = ("error", "is_error", "isError")
_BARE = frozenset({"role", "content", "tool_calls", "name", *TIME_KEYS})


def blocks_of(content: Any) -> list[Any]:
    """The typed parts of a message's content."""
    parts = content if isinstance(content, list) else [content]
    return [part for part in parts if isinstance(part, dict) and isinstance(part.get("type"), str)]


def said_in(message: Mapping[str, Any]) -> Message:
    content = message.get("content")
    if (content is None or type(content) is str) and _BARE.issuperset(message):  # most are this plain
        return Message(content, bool(message.get("tool_calls")))
    content = [content] if isinstance(content, dict) else content
    said = read_message({**message, "role": "assistant", "content": content, "choices": None})
    assert said is not None
    return said


def calls_in(message: Mapping[str, Any], blocks: list[Any]) -> list[tuple[Any, Mapping[str, Any]]]:
    """Each call's id, and the object that has its name and arguments."""
    calls = message.get("tool_calls") or message.get("function_call")
    if not calls:
        return [(block.get("id"), block) for block in blocks if block["type"].endswith("tool_use")]
    if not isinstance(calls, (list, dict)):
        raise ValueError(f'has {kind_of(calls)} for "tool_calls", which must be a list')
    found: list[tuple[Any, Mapping[str, Any]]] = []
    for call in calls if isinstance(calls, list) else [calls]:
        function = (call.get("function") or call.get("custom") or call) if isinstance(call, dict) else None
        if not isinstance(function, dict):
            raise ValueError(f"has {kind_of(call)} for a tool call, which must be an object with a name")
        found.append((call.get("id"), function))
    return found


def arguments_in(call: Mapping[str, Any]) -> Any:
    if "arguments" in call:
        return call["arguments"]
    arguments = call.get("input", call.get("args", call.get("action", UNSEEN)))
    # A custom tool takes free text, which is not JSON gone wrong.
    return {"": arguments} if isinstance(arguments, str) else arguments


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
            return said is True or (bool(said) if (flag := as_flag(said)) is None else flag)
    status = answer.get("status")
    if isinstance(status, str) and status.lower() in ("error", "failed"):
        return True
    return failures.is_error_result(result)


def declared_tools(tools: Any) -> dict[str, Any] | None:
    """Each tool's parameter schema, where the record names all that the model was offered."""
    if not isinstance(tools, list):
        return None
    functions = [tool.get("function", tool) if isinstance(tool, dict) else None for tool in tools]
    named = [tool for tool in functions if isinstance(tool, dict) and isinstance(tool.get("name"), str)]
    if not named or len(named) < len(tools):
        return None
    return {tool["name"]: tool.get("parameters") or tool.get("input_schema") for tool in named}


def fault_of(name: str, arguments: Arguments, declared: Mapping[str, Any]) -> str | None:
    if name not in declared:
        return failures.UNKNOWN_TOOL
    schema, given = declared[name], arguments.values
    if not isinstance(schema, dict) or not arguments.complete:
        return None
    required, known = schema.get("required"), schema.get("properties")
    missing = isinstance(required, list) and any(str(key) not in given for key in required)
    closed = isinstance(known, dict) and schema.get("additionalProperties") is False
    unexpected = closed and any(key not in schema["properties"] for key in given)
    return failures.INVALID_ARGUMENTS if missing or unexpected else None
