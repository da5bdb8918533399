"""Puts a streamed response back together, as far as a turn needs it."""

from typing import Any

from agent_otel.integrations.wire import field, items

MAX_TEXT = 1_000_000


class Pieces:
    """Takes the events of any of the three APIs, and gives a response in that API's own shape."""

    def __init__(self, awaits_usage: bool) -> None:
        self.response: Any = None
        """Set once the model has finished."""
        self.complete = False
        """Nothing more of use will come."""
        self.failed = False
        self._awaits_usage = awaits_usage
        self._text: list[str] = []
        self._calls: dict[object, tuple[object, object, list[str]]] = {}
        self._usage: dict[str, Any] = {}
        self._room = MAX_TEXT

    def add(self, event: Any) -> None:
        kind = field(event, "type")
        if kind is None:
            self._add_chat_chunk(event)
        elif kind in ("response.completed", "response.incomplete"):
            self.response, self.complete = field(event, "response"), True
        elif kind in ("response.failed", "error"):
            self.failed = self.complete = True
        else:
            self._add_message_event(kind, event)

    def finish(self, reason: object = None) -> None:
        """Also for a stream that ends without saying why."""
        calls = [
            {"id": call_id, "function": {"name": name, "arguments": "".join(arguments)}}
            for call_id, name, arguments in self._calls.values()
        ]
        message = {"content": "".join(self._text), "tool_calls": calls}
        self.response = {"choices": [{"message": message, "finish_reason": reason}], "usage": self._usage}

    def _add_chat_chunk(self, chunk: Any) -> None:
        usage = field(chunk, "usage")
        self._count(usage, "prompt_tokens", "completion_tokens")
        for choice in items(field(chunk, "choices")):
            if field(choice, "index"):
                continue
            self._keep(self._text, field(choice, "delta", "content") or field(choice, "delta", "refusal"))
            for call in items(field(choice, "delta", "tool_calls")):
                self._add_call(field(call, "index"), field(call, "id"), field(call, "function"))
            if reason := field(choice, "finish_reason"):
                self.finish(reason)
        self.complete = self.response is not None and (usage is not None or not self._awaits_usage)

    def _add_call(self, index: object, call_id: object, function: Any) -> None:
        if call_id and index in self._calls and self._calls[index][0] != call_id:
            self._calls[object()] = self._calls.pop(index)  # some servers give every call the same index
        call = self._calls.setdefault(index, (call_id, field(function, "name"), []))
        self._keep(call[2], field(function, "arguments"))

    def _add_message_event(self, kind: object, event: Any) -> None:
        if kind == "message_start":
            self._count(field(event, "message", "usage"), "input_tokens", "output_tokens")
        elif kind == "content_block_start" and field(event, "content_block", "type") == "tool_use":
            block = field(event, "content_block")
            self._add_call(field(event, "index"), field(block, "id"), block)
        elif kind == "content_block_delta":
            self._keep(self._text, field(event, "delta", "text"))
            if (call := self._calls.get(field(event, "index"))) is not None:
                self._keep(call[2], field(event, "delta", "partial_json"))
        elif kind == "message_delta":
            self._count(field(event, "usage"), "input_tokens", "output_tokens")
            self.finish(field(event, "delta", "stop_reason"))
            self.complete = True

    def _count(self, usage: Any, *names: str) -> None:
        self._usage.update({name: count for name in names if (count := field(usage, name)) is not None})

    def _keep(self, parts: list[str], text: object) -> None:
        if isinstance(text, str) and self._room > 0:
            parts.append(text)
            self._room -= len(text)
