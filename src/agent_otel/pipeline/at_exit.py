"""Runs a last step as the process ends, also in a `multiprocessing` child, which may skip `atexit`."""

import atexit
import os
import sys
from collections.abc import Callable


class AtExit:
    def __init__(self, at_exit: Callable[[], None], at_child_exit: Callable[[], None]) -> None:
        self._at_exit, self._at_child_exit = at_exit, at_child_exit
        self._armed = self._awaits_child = False
        self._finalizer_pid: int | None = None
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._watch_child)

    def arm(self) -> None:
        # Registered last so that it runs first, while the application's providers still work.
        atexit.unregister(self._at_exit)
        atexit.register(self._at_exit)
        self._armed = True
        self._watch_child()
        if self._awaits_child and sys.modules["multiprocessing"].parent_process() is not None:
            self._add_finalizer()

    def _watch_child(self) -> None:
        """A child clears its finalisers as it starts, and then runs these callbacks."""
        util = sys.modules.get("multiprocessing.util")
        if self._armed and util is not None and not self._awaits_child:
            self._awaits_child = True
            util.register_after_fork(self, AtExit._add_finalizer)

    def _add_finalizer(self) -> None:
        if self._finalizer_pid != os.getpid():
            self._finalizer_pid = os.getpid()
            # Before the child's queues close, at priority 10, since a hook may write to one.
            sys.modules["multiprocessing.util"].Finalize(None, self._at_child_exit, exitpriority=20)
