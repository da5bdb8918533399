"""Runs Python in a fresh process, for what depends on global state, exit or the command line."""

import os
import subprocess
import sys
import textwrap


def run_python(*arguments, env=None, cwd=None, input=None, timeout=120, check=True):
    """A variable set to None in `env` is removed."""
    variables = {name: value for name, value in {**os.environ, **(env or {})}.items() if value is not None}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=variables,
        cwd=cwd,
        input=input,
        timeout=timeout,
        capture_output=True,
        text=True,
    )
    assert not check or done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def run_code(code, **options):
    return run_python("-c", textwrap.dedent(code), **options)


def run_command(*arguments, **options):
    return run_python("-m", "agent_otel", *arguments, **options)
