"""Ray actors as the workers of `Dataset.distribute`."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypedDict, Unpack

from aiodata import InvalidArgumentError, WorkerError
from aiodata.checks import import_extra

__all__ = ["RayWorkers"]

_REFUSED_OPTIONS = {
    "max_restarts": "distribute restarts a worker from its position: pass max_restarts there",
    "max_task_retries": "distribute restarts a worker from its position: pass max_restarts there",
    "name": "the workers cannot share a name",
}


class _ActorOptions(TypedDict, total=False):
    accelerator_type: str
    label_selector: dict[str, str]
    memory: float
    num_cpus: float
    num_gpus: float
    resources: dict[str, float]
    runtime_env: Any
    scheduling_strategy: Any


class RayWorkers:
    """Runs each worker of `Dataset.distribute` or `Dataset.data_parallel` as a Ray actor.

    The actors start on the cluster that `ray.init` has connected to, and end with the run.

    Args:
        **actor_options: Those of Ray's `.options()`, such as `num_cpus` and `resources`. Unless
            they say otherwise, the actors are spread over the nodes.

    Raises:
        InvalidArgumentError: For `max_restarts`, `max_task_retries`, `name` or an option that Ray
            refuses. When read, if `ray.init` has not been called.
        ImportError: Ray is not installed.

    Examples:
        >>> list(Dataset.range(4).distribute(2, on=RayWorkers(num_cpus=1)))  # doctest: +SKIP
        [0, 1, 2, 3]
    """

    def __init__(self, **actor_options: Unpack[_ActorOptions]) -> None:
        for option, reason in _REFUSED_OPTIONS.items():
            if actor_options.get(option):
                raise InvalidArgumentError(f"RayWorkers takes no {option}, since {reason}")
        self._options: dict[str, Any] = {"scheduling_strategy": "SPREAD", **actor_options}
        self._actor_class = import_extra("ray", "RayWorkers").remote(_Worker)
        try:
            self._actor_class.options(**self._options)
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(f"Ray refuses these actor options: {error}") from None

    @asynccontextmanager
    async def start(
        self, job: Callable[[Any], Any], index: int
    ) -> AsyncIterator[Callable[[Any], Awaitable[Any]]]:
        """Put `job` on a new actor, which is killed when the context is left.

        Args:
            job, index: As in `Workers.start`.
        """
        ray = import_extra("ray", "RayWorkers")
        if not ray.is_initialized():  # or Ray would start a cluster by itself
            raise InvalidArgumentError("RayWorkers needs a cluster: call ray.init() first")
        actor = self._actor_class.options(**self._options).remote(job)

        async def exchange(message: Any) -> Any:
            try:
                return await actor.answer.remote(message)
            except ray.exceptions.RayError as error:
                raise WorkerError(f"its Ray actor failed: {error}") from error

        try:
            yield exchange
        finally:
            if ray.is_initialized():
                ray.kill(actor)


class _Worker:
    def __init__(self, job: Callable[[Any], Any]) -> None:
        self._job = job

    def answer(self, message: Any) -> Any:
        return self._job(message)
