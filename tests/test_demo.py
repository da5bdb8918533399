import json

from support.programs import run_command
from support.receiver import Receiver

UNSET = {"OTEL_TRACES_EXPORTER": None, "OTEL_METRICS_EXPORTER": None}


def test_the_demo_tells_its_story_with_nothing_set_up(tmp_path):
    done = run_command("demo", env=UNSET | {"AGENT_OTEL_STATE_DIR": str(tmp_path / "state")}, cwd=tmp_path)
    healthy, _, rest = done.stdout.partition("Wobbling")
    wobbling, _, drifting = rest.partition("Drifting")
    assert "simulated" in healthy
    assert "Recovered after" in wobbling
    assert "ALARM" not in healthy + wobbling
    assert "ALARM" in drifting
    assert "cancel_order went from" in drifting
    assert done.stderr == ""
    assert not (tmp_path / "state").exists()


def test_the_demo_exports_what_it_shows(tmp_path):
    with Receiver() as receiver:
        shown = json.loads(run_command("demo", "--json", env=receiver.env, cwd=tmp_path).stdout)["agents"]
    for agent, alarmed in (("steady", 0), ("drifting", 1)):
        assert receiver.metric("turns", agent=agent) == shown[agent]["turns"]
        assert receiver.metric("asi", agent=agent) == shown[agent]["asi"]
        assert receiver.metric("drifting", agent=agent, kind="composite") == alarmed
    assert "stability_alert drifting" in {span.name for span in receiver.spans}
