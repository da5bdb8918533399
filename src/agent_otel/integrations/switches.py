"""`instrument` and `uninstrument`."""

import re
import threading
from importlib import import_module, metadata
from typing import NamedTuple

from agent_otel.integrations.seams import Wrapping
from agent_otel.tracing.runtime import warn_once


class Framework(NamedTuple):
    name: str
    distribution: str
    oldest: str
    """The first version that the wrapper understands."""
    packages: tuple[str, ...]
    """Where the classes of its agents are defined."""

    @property
    def extra(self) -> str:
        return self.name.replace("_", "-")

    def installed(self) -> str | None:
        try:
            return metadata.version(self.distribution)
        except metadata.PackageNotFoundError:
            return None

    def wrapping(self) -> Wrapping:
        wrapping: Wrapping = import_module(f"{__package__}.{self.name}").WRAPPING
        return wrapping


FRAMEWORKS = (
    Framework("langchain", "langchain-core", "1.9", ("langgraph",)),
    Framework("openai_agents", "openai-agents", "0.28", ("agents",)),
    Framework("pydantic_ai", "pydantic-ai-slim", "2.82", ("pydantic_ai",)),
    Framework("google_adk", "google-adk", "2.17", ("google.adk",)),
    Framework("strands", "strands-agents", "1.70", ("strands",)),
    Framework("crewai", "crewai", "1.15.44", ("crewai",)),
    Framework("openai", "openai", "2.54", ("openai",)),
    Framework("anthropic", "anthropic", "2.25", ("anthropic",)),
)
_OTHER_NAMES = {"langgraph": "langchain", "strands_agents": "strands"}

_lock = threading.RLock()
_touched: set[Framework] = set()


def instrument(*targets: object) -> tuple[str, ...]:
    """Makes each model step of a framework's agents one turn. Returns the names of the frameworks wrapped.

    With no arguments it wraps every framework that is installed, each when the application imports it.
    A target is a framework's name, such as "langchain", or one agent, graph, runner, crew or client.
    A second call changes nothing.
    """
    chosen = [_resolve(target) for target in targets]
    for framework, _ in chosen:
        if framework.installed() is None:
            raise ModuleNotFoundError(
                f"{framework.name} is not installed. Run `pip install '{framework.distribution}>="
                f"{framework.oldest}'`, or install agent-otel with its `{framework.extra}` extra."
            )
    chosen = chosen or [(framework, None) for framework in FRAMEWORKS if framework.installed()]
    with _lock:
        return tuple(dict.fromkeys([each.name for each, agent in chosen if _switch_on(each, agent)]))


def uninstrument(*targets: object) -> None:
    """Undoes `instrument`, for the frameworks or agents given, or else for all."""
    chosen = [_resolve(target) for target in targets]
    with _lock:
        for framework, agent in chosen or [(framework, None) for framework in _touched]:
            if framework in _touched:
                framework.wrapping().switch_off(agent)


def _switch_on(framework: Framework, agent: object | None) -> bool:
    version = framework.installed() or ""
    if _numbers(version) < _numbers(framework.oldest):
        warn_once(
            f"{framework.distribution} {version} is not measured: it needs {framework.oldest} or newer. "
            "The agent runs as usual."
        )
        return False
    _touched.add(framework)
    return framework.wrapping().switch_on(agent, f"{framework.distribution} {version}")


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def _resolve(target: object) -> tuple[Framework, object | None]:
    """The framework, and the one agent of it that is meant."""
    if isinstance(target, str):
        name = target.strip().lower().replace("-", "_")
        for framework in FRAMEWORKS:
            if framework.name == _OTHER_NAMES.get(name, name):
                return framework, None
        raise ValueError(f"unknown framework {target!r}; choose from {', '.join(f.name for f in FRAMEWORKS)}")
    kinds = type(target).__mro__
    for framework in FRAMEWORKS:
        prefixes = tuple(f"{package}." for package in framework.packages)
        own = {kind.__name__ for kind in kinds if f"{kind.__module__}.".startswith(prefixes)}
        if own and not own.isdisjoint(framework.wrapping().agent_classes):
            return framework, target
    raise TypeError(
        f"expected a framework's name, or an agent, graph, crew or client, not {type(target).__name__}"
    )
