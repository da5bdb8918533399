"""The openai client: Chat Completions and Responses."""

from agent_otel.integrations.clients import wrap_client

WRAPPING = wrap_client("openai", "/chat/completions", "/responses")
