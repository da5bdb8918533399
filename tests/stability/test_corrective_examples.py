from support.paths import ROOT
from support.programs import run_python


def run(name):
    done = run_python(ROOT / "examples/corrective" / name)
    assert done.stderr == ""
    return [line.partition(" is ")[0] for line in done.stdout.splitlines()]


def test_reanchoring_clears_the_alert():
    assert run("reanchor.py") == ["turn 550: Alert: ASI of support", "turn 700: Cleared: ASI of support"]


def test_a_fresh_conversation_clears_the_alert():
    assert run("fresh_conversation.py") == [
        "turn 550: Alert: ASI of support",
        'Started job-2. Work so far: {"questions_answered": 550}',
        "turn 700: Cleared: ASI of support",
    ]


def test_routing_moves_traffic_to_the_stable_agent():
    assert run("route.py") == [
        "turn 550: Alert: ASI of primary",
        "The last 40 conversations: 8 to primary, 32 to standby",
    ]
