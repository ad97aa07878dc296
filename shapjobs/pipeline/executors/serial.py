"""Run tasks one after another in the calling thread, where a debugger or a profiler can follow them."""

from shapjobs.errors import ShapjobsError
from shapjobs.pipeline.executors.base import NextTask, Outcomes


class SerialExecutor:
    slots = 1

    def run(self, next_task: NextTask) -> Outcomes:
        """An error that nobody expected is left to rise, with its traceback."""
        while task := next_task():
            outcome = None
            while task.wanted and outcome is None:
                task.wait_for_its_turn()
                try:
                    outcome = task.function(*task.arguments, lambda: False)
                except (ShapjobsError, OSError) as error:
                    outcome = task.failed(error)
            if outcome is not None:
                yield [(task, outcome)]
