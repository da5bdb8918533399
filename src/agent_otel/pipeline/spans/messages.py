"""Reads the messages that a model span may hold, in each of the forms that instrumentations write."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from agent_otel.engine.calls import UNSEEN, UNSEEN_ARGUMENTS, Arguments, read_arguments
from agent_otel.engine.content import MAX_NAME, Copy, clean_name, shape_of
from agent_otel.engine.failures import is_error_result
from agent_otel.engine.replies import MAX_PARTS
from agent_otel.pipeline.spans.facts import NO_RESULT, Request, Result

MAX_DECODED = 2_000_000

# Taken for content, a placeholder would make all calls and replies look the same: a false loop.
_PLACEHOLDER = re.compile(r"[\s_<\[*]{1,4}(?:redacted|masked|hidden|omitted|elided)[\s_>\]*]{1,4}", re.I)
_REQUEST_KEYS = ("toolUse", "function_call")
_RESULT_KEYS = ("toolResult", "function_response")


@dataclass(slots=True)
class Said:
    """The model's own message."""

    text: str | None = None
    requests: list[Request] = field(default_factory=list)
    finish_reason: str | None = None


def decoded(value: Any) -> Any:
    """The data that an attribute holds as JSON text, else the attribute itself."""
    if not isinstance(value, str) or len(value) > MAX_DECODED or value.lstrip()[:1] not in ("{", "[", '"'):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value


def word(value: Any) -> str | None:
    """A name or an id."""
    return clean_name(str(value)) if isinstance(value, str | int) and value != "" else None


def is_hidden(value: Any) -> bool:
    return value is UNSEEN or (
        isinstance(value, str) and len(value) < MAX_NAME and _PLACEHOLDER.fullmatch(value) is not None
    )


def arguments_of(value: Any) -> Arguments:
    """Text that does not parse may have been cut by an attribute limit, so the model is not blamed."""
    if value is None or is_hidden(value):
        return UNSEEN_ARGUMENTS
    return read_arguments(value)._replace(unparsable=False)


def result_of(value: Any, *, is_error: bool = False) -> Result:
    if is_hidden(value):
        return NO_RESULT._replace(is_error=is_error)
    if isinstance(value, list | tuple) and value and all(_is_text_part(part) for part in value[:MAX_PARTS]):
        value = "".join(_text_in(part) or "" for part in value[:MAX_PARTS])
    copy = Copy(value)
    return Result(copy.value, shape_of(value), copy.size, is_error or is_error_result(value))


def messages_in(value: Any) -> list[Mapping[str, Any]]:
    value = decoded(value)
    return [item for item in value if isinstance(item, Mapping)] if isinstance(value, list | tuple) else []


def unflatten(attributes: Mapping[str, Any], prefix: str) -> list[Mapping[str, Any]]:
    """Messages written as `prefix.0.role` and so on, by OpenInference and by earlier conventions."""
    if prefix not in "".join(attributes):
        return []
    tree: dict[str, Any] = {}
    for key in attributes:
        if key.startswith(prefix):
            path = [name for name in key[len(prefix) :].split(".")[:12] if name not in _FILLERS] or [""]
            branch = tree
            for name in path[:-1]:
                if not isinstance(branch.get(name), dict):
                    branch[name] = {}
                branch = branch[name]
            branch[path[-1]] = attributes[key]
    return messages_in(_with_lists(tree))


_FILLERS = frozenset({"message", "message_content", "tool_call"})


def _with_lists(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    if all(name.isdecimal() and len(name) < 10 for name in tree):
        return [_with_lists(tree[name]) for name in sorted(tree, key=int)]
    return {name: _with_lists(branch) for name, branch in tree.items()}


def said_in(messages: Sequence[Mapping[str, Any]]) -> Said:
    """Several messages are either items of one response, or choices that each have a finish reason."""
    said = Said()
    for message in messages[:MAX_PARTS]:
        if message.get("parts") == [] and not message.get("tool_calls"):
            said.text = said.text or ""
        for part in _parts(message):
            if (request := _request(part)) is not None:
                said.requests.append(request)
            elif _is_text_part(part) and not is_hidden(text := _text_in(part)):
                said.text = (said.text or "") + (text or "")
        said.finish_reason = word(message.get("finish_reason"))
        if said.finish_reason is not None:
            break
    del said.requests[MAX_PARTS:]
    return said


def results_in(messages: Sequence[Mapping[str, Any]]) -> dict[str, Result] | None:
    """The tool results that follow the model's last message in a prompt."""
    results: dict[str, Result] = {}
    for message in reversed(messages[-MAX_PARTS:]):
        if message.get("role") in ("assistant", "model") or len(results) >= MAX_PARTS:
            break
        results.update(_results(message))
    return results if messages else None


def _parts(message: Mapping[str, Any]) -> Iterator[Any]:
    for key in ("parts", "content", "contents", "tool_calls"):
        value = message.get(key)
        if isinstance(value, list | tuple):
            parts = [part for part in value[:MAX_PARTS] if isinstance(part, Mapping)]
            yield from ({**part, "type": "tool_call"} for part in parts) if key == "tool_calls" else parts
        elif isinstance(value, str) and key == "content":
            yield {"text": value}


def _text_in(part: Mapping[str, Any]) -> str | None:
    text = part.get("text", part.get("content"))
    return text if isinstance(text, str) else None


def _is_text_part(part: Any) -> bool:
    if not isinstance(part, Mapping) or part.get("thought") or _text_in(part) is None:
        return False
    return part.get("type") in ("text", "output_text", "refusal") or part.keys() == {"text"}


def _inside(part: Mapping[str, Any], keys: Sequence[str], types: Sequence[str]) -> Mapping[str, Any] | None:
    if part.get("type") in types:
        return part
    return next((part[key] for key in keys if isinstance(part.get(key), Mapping)), None)


def _first(fields: Mapping[str, Any], *names: str) -> Any:
    return next((fields[name] for name in names if name in fields), UNSEEN)


def _request(part: Mapping[str, Any]) -> Request | None:
    call = _inside(part, _REQUEST_KEYS, ("tool_call", "tool_use"))
    if call is None:
        return None
    function = call["function"] if isinstance(call.get("function"), Mapping) else call
    name, arguments = word(function.get("name")), _first(function, "arguments", "input", "args")
    return Request(word(_first(call, "id", "toolUseId")), name, arguments_of(arguments)) if name else None


def _results(message: Mapping[str, Any]) -> Iterator[tuple[str, Result]]:
    if (call_id := word(message.get("tool_call_id"))) is not None:
        yield call_id, result_of(_first(message, "content", "contents"))
        return
    for part in _parts(message):
        answer = _inside(part, _RESULT_KEYS, ("tool_call_response", "tool_result"))
        if answer and (call_id := word(_first(answer, "id", "toolUseId", "tool_use_id"))) is not None:
            value = _first(answer, "response", "result", "content")
            yield call_id, result_of(value, is_error=answer.get("is_error") is True)
