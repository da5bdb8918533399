"""`agent-otel analyze`."""

import json
from statistics import mean

import click

from agent_otel.offline.analysis import analyze


@click.command("analyze")
@click.argument("files", nargs=-1, required=True)
@click.option("--baseline", help="A file from `agent-otel baseline`.")
@click.option("--detectors", help="Signal names, separated by commas, in place of the default set.")
@click.option("--json", "as_json", is_flag=True, help="Print the whole report as JSON.")
def command(files: tuple[str, ...], baseline: str | None, detectors: str | None, as_json: bool) -> None:
    """Find episodes, RTD and drift in logged conversations."""
    names = None if detectors is None else detectors.replace(",", " ").split()
    try:
        report = analyze(files, baseline, detectors=names)
    except (ValueError, OSError) as error:
        raise click.UsageError(str(error)) from None
    if as_json:
        click.echo(json.dumps(report.to_dict()))
        return
    click.echo(
        f"{report.turns:,} turns, {report.tool_calls:,} tool calls, {report.failed_tool_calls:,} failed"
    )
    click.echo(f"{len(report.rtds):,} of {len(report.episodes):,} episodes recovered")
    if report.rtds:
        click.echo(f"mean RTD {mean(report.rtds):.2f}")
