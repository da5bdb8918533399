"""`agent-otel baseline`."""

import warnings
from pathlib import Path

import click

from agent_otel.engine.stability.baseline import UNVERSIONED
from agent_otel.engine.stability.settings import StabilitySettings
from agent_otel.offline.baselines import Baseline


@click.command("baseline")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The file to write.",
)
@click.option(
    "--version",
    default=UNVERSIONED,
    metavar="LABEL",
    help="Your name for this baseline, such as a release. It labels the ASI metric.",
)
@click.option(
    "--embeddings",
    metavar="MODEL",
    help="Also compare replies by meaning, with this ONNX sentence model: a folder or a Hugging Face name.",
)
def command(files: tuple[Path, ...], output: Path, version: str, embeddings: str | None) -> None:
    """Fit a baseline on logs of known-good conversations."""
    if output.exists() and any(file.exists() and output.samefile(file) for file in files):
        raise click.UsageError(f"{output} is one of the logs; choose another file for --output")
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            baseline = Baseline.fit(files, version=version, stability=stability_settings(embeddings))
        baseline.save(output)
    except (ValueError, ImportError) as error:
        raise click.ClickException(str(error)) from error
    except OSError as error:
        raise click.ClickException(f"cannot write {output}: {error.strerror}") from error
    click.echo(f"Wrote baseline {baseline.version} to {output}")
    for subject, profile in baseline._profiles.items():
        click.echo(f"  {subject}: {profile.turns:,} turns; {', '.join(profile.dimensions)}")
    for warning in baseline.warnings:
        click.echo(f"Warning: {warning}", err=True)


def stability_settings(embeddings: str | None) -> StabilitySettings | None:
    if embeddings is None:
        return None
    from agent_otel.embeddings import SentenceModel

    return StabilitySettings(embedder=SentenceModel(embeddings))
