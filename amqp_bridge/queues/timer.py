"""A job that runs once after a delay, and costs a task only while it is set."""

import math

import trio

from ...streams.turns import Job, Turns


class Timer:
    __slots__ = ("_job", "_scope", "_turns")

    def __init__(self, turns: Turns, job: Job) -> None:
        self._turns = turns
        self._job = job
        self._scope: trio.CancelScope | None = None

    def within(self, milliseconds: int) -> None:
        """Run the job after this delay, unless it is already set to run sooner."""
        deadline = trio.current_time() + milliseconds / 1000
        if self._scope is None:
            scope = self._scope = trio.CancelScope(deadline=deadline)
            self._turns.spawn(lambda: self._run(scope))
        elif deadline < self._scope.deadline:
            self._scope.deadline = deadline

    def clear(self) -> None:
        scope, self._scope = self._scope, None
        if scope is not None:
            scope.cancel()

    async def _run(self, scope: trio.CancelScope) -> None:
        with scope:
            await trio.sleep(math.inf)
        await trio.lowlevel.checkpoint_if_cancelled()
        if scope is self._scope:
            self._scope = None
            with self._turns:
                self._job()
