import asyncio


class Driver:
    """An agent with the given tools, whose exceptions go back to the model. `guarded` ones need approval."""

    framework = None
    agent_name = "support"
    is_client = False
    can_pause = True
    handoff_step = None
    """The call with which `triage` passes a request to `billing`."""
    handoff_nests = False
    """Billing runs inside triage's tool call, and triage then answers."""

    target = None
    """What `instrument` takes to measure this agent alone."""

    def __init__(self, model, tools=(), guarded=()):
        self.model, self.tools, self.guarded = model, list(tools), guarded
        self.histories = {}
        self.build()

    def ask(self, message, conversation="conv-123", mode="sync"):
        """Returns the answer, or None if the run paused."""
        if mode == "sync":
            return self.run(message, conversation)
        return asyncio.run({"async": self.run_async, "stream": self.stream}[mode](message, conversation))

    def history(self, conversation):
        return self.histories.setdefault(conversation, [])
