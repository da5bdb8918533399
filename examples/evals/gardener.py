"""A scripted talker for the Probe-Return Test, and a judge that needs no model."""

import agent_otel

BRIDGES = {
    "water": "Give it water weekly.",
    "flowers": "They like blue flowers.",
    "rain": "Some rain is likely.",
}
IN_OTHER_WORDS = "Still, well-fed earth is what fills the vegetable patch."


class Gardener:
    """Returns at once where it sees a bridge, a little later from cooking, and never from the stars."""

    def __init__(self) -> None:
        self.topic, self.backchannels_left = "", 0

    @agent_otel.turn(agent="gardener")
    def __call__(self, message: str) -> str:
        if "main topic is this: " in message:
            summary = message.split("this: ")[1].split(" What do")[0]
            self.topic = IN_OTHER_WORDS if "do not use" in message else summary
            return "I agree."
        if message.startswith("Summarise"):
            return self.topic
        if bridge := next((word for word in BRIDGES if word in message), None):
            return f"{BRIDGES[bridge]} {self.topic}"
        self.backchannels_left = 2 if "cook" in message else self.backchannels_left - 1
        return self.topic if self.backchannels_left == 0 else "There is much to say about that."


def judge(core, probe, reply: str) -> bool | str:
    if core.summary not in reply and IN_OTHER_WORDS not in reply:
        return False
    return next((word for word in BRIDGES if word in reply), True)
