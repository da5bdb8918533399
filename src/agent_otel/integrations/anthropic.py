"""The anthropic client: Messages."""

from agent_otel.integrations.clients import wrap_client

WRAPPING = wrap_client("anthropic", "/v1/messages")
