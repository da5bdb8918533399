"""Write the recording rules and the dashboard into collector-config/, or into the folder given."""

import sys
from pathlib import Path

import dashboard
import jinja2
from grafana_foundation_sdk.cog.encoder import JSONEncoder

SOURCE = Path(__file__).parent


def main(folder):
    rules = jinja2.Template((SOURCE / "recording.yaml.j2").read_text()).render()
    board = JSONEncoder(sort_keys=True, indent=2).encode(dashboard.build())
    for name, text in {
        "prometheus/rules/recording.yaml": rules,
        "grafana/dashboards/agent-otel.json": board,
    }.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.strip() + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else SOURCE.parent)
