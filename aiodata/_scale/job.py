"""In a worker: the job that runs a plan and answers the parent."""

from aiodata._core.processes import decode_request, describe, encode_reply, portable
from aiodata._core.runtime.consumer import Consumer
from aiodata._core.runtime.run import Run
from aiodata._scale.figures import upstream_figures
from aiodata._scale.mailbox import Claims, Export, Mailbox
from aiodata._scale.messages import Assignment, Close, Fetch, Packet, Reply, Start
from aiodata.errors import WorkerError

# Seconds after which a worker replies with no news. Its parent has to wait for a reply before it
# can ask the worker to close, and the reply brings fresh statistics.
_LONGEST_SILENCE = 0.05


class WorkerJob:
    """The plan runs on a thread of its own, so it goes on between two messages."""

    def __init__(self) -> None:
        self._run: Run | None = None

    def __call__(self, message: Start | Fetch | Close) -> Reply:
        try:
            match message:
                case Start():
                    self._start(message)
                case Fetch(claim=Packet() as claim):
                    self._mailbox.grant(decode_request(claim.message()))
                case Close():
                    return self._close()
        except Exception as error:
            problem = WorkerError(f"a worker cannot unpickle its work ({describe(error)})")
            problem.__cause__ = error
            return Reply([], {}, ended=True, error=_packed(problem))
        return self._news()

    def _start(self, message: Start) -> None:
        assignment: Assignment = decode_request(message.assignment.message())
        source = next(assignment.plans[0].walk())
        self._mailbox = source.mailbox if isinstance(source, Claims) else Mailbox()
        export = Export(assignment.plans, message.bookmarks, self._mailbox)
        self._run = run = Run(export, assignment.scope, None, assignment.options)
        run.resources.seeds = assignment.seeds
        [self._meter] = run.meter.inputs.values()
        run.outlet.ready()  # asks for an element, which sets the plan going
        run.start_in_background()

    def _news(self) -> Reply:
        assert self._run is not None
        mailbox = self._mailbox
        mailbox.changed.block_until(mailbox.has_news, _LONGEST_SILENCE)
        if self._run.outlet.error is not None:
            mailbox.end(self._run.outlet.error)
        # These are read first, so that all parcels from before them go along.
        wanted, ended = mailbox.wanted, mailbox.ended
        error = _packed(mailbox.error) if ended else None
        return Reply(mailbox.collect(), upstream_figures(self._meter), wanted, ended, error)

    def _close(self) -> Reply:
        if self._run is None:
            return Reply([], {}, ended=True)
        Consumer(self._run).close()
        error = self._run.outlet.error
        unreported = None if error is self._mailbox.error else error
        return Reply([], upstream_figures(self._meter), ended=True, error=_packed(unreported))


def _packed(error: BaseException | None) -> Packet | None:
    return None if error is None else Packet.of(encode_reply(portable(error)))
