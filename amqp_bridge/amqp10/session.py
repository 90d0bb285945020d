"""A session, and the attaching and detaching of its links."""

import logging
from functools import partial
from typing import TYPE_CHECKING, Final

from ...protocol.amqp091.tables import Table
from ...protocol.amqp10 import performatives as p
from ...protocol.amqp10.addresses import MANAGEMENT
from ...protocol.amqp10.errors import Condition, ConditionError, SessionError
from ...protocol.amqp10.window import WINDOW_FRAMES, Window
from ...protocol.errors import PeerError
from ...protocol.limits import LINK_NAME_BYTES_MAX
from ...streams.destination import Destination
from ...streams.errors import AccessRefusedError, BrokerError
from ..reply_to import Mailbox
from ..session import Session
from .faults import error_for
from .inlet import Halves
from .intake import Gate, Inbound, Intake
from .management import Replies, respond
from .outlet import ENTRY, FINISHED, Outbound, Outlet
from .reading import EntrySource
from .termini import Reading, Termini

if TYPE_CHECKING:
    from .connection import Amqp10Connection

_logger = logging.getLogger(__name__)

_NO_LIMIT_BYTES: Final = 2**31 - 1
"""Some clients ask for this or more when they mean no limit."""


class Link:
    """What is kept of a link beside its `Inbound` or `Outbound`."""

    def __init__(self, owner: Amqp10Session, attach: p.Attach) -> None:
        self._owner = owner
        self.name = attach.name
        self.handle = attach.handle
        self.settle_mode = attach.snd_settle_mode
        self.address: str | None = None
        self.termini = Termini(owner.session)
        self._destination: Destination | None = None

    def watch(self, destination: Destination) -> None:
        self._destination = destination
        destination.delete_watchers.add(self._deleted)

    def _deleted(self, destination: Destination) -> None:
        self._owner.fail_link(
            self.handle, ConditionError(Condition.RESOURCE_DELETED, f"{destination.title} was deleted")
        )

    def close(self) -> None:
        if self._destination is not None:
            self._destination.delete_watchers.discard(self._deleted)
        self.termini.close()


class Amqp10Session:
    """Channel numbers and handles are the same in both directions."""

    def __init__(self, connection: Amqp10Connection, session: Session, gate: Gate, number: int, begin: p.Begin) -> None:
        self.connection = connection
        self.session = session
        self.number = number
        self.links: dict[int, Link] = {}
        self.window = Window(number, connection.sent_frame_bytes_max, begin.next_outgoing_id, begin.incoming_window)
        self.intake = Intake(gate, self.window, self.fail_link)
        self.outlet = Outlet(connection, self.window, connection.writer, self.fail_link)
        self.halves = Halves(gate, self.intake, self.outlet)
        self.handle_max = min(begin.handle_max, connection.broker.settings.links_per_session_max - 1)
        self._replies: dict[str, Replies] = {}
        """By link name, where the answers of each management link pair go."""
        self._say(p.Begin(number, 0, WINDOW_FRAMES, WINDOW_FRAMES, self.handle_max))

    @property
    def consumers(self) -> list[Outbound]:
        return [link for link in self.outlet.links.values() if link.form != FINISHED]

    def _say(self, body: p.Composite) -> None:
        self.outlet.flush()
        self.connection.send(p.encode_frame(self.number, body))

    def attach(self, attach: p.Attach) -> None:
        handle = attach.handle
        if handle > self.handle_max:
            raise ConditionError(Condition.FRAMING_ERROR, f"handle {handle} is above the maximum of {self.handle_max}")
        if handle in self.links or handle in self.halves.detaching:
            raise ConditionError(Condition.HANDLE_IN_USE, f"handle {handle} is already in use")
        if len(attach.name.encode()) > LINK_NAME_BYTES_MAX:
            raise SessionError(Condition.INVALID_FIELD, f"a link name takes at most {LINK_NAME_BYTES_MAX} bytes")
        link = self.links[handle] = Link(self, attach)
        reply = p.Attach(attach.name, handle, not attach.role, attach.snd_settle_mode)
        reply.initial_delivery_count = 0 if attach.role == p.RECEIVER else None
        try:
            if attach.unsettled or attach.incomplete_unsettled:
                raise ConditionError(Condition.NOT_IMPLEMENTED, "link recovery is not supported")
            if attach.role == p.RECEIVER:
                self._attach_outbound(link, attach, reply)
            else:
                self._attach_inbound(link, attach, reply)
        except (BrokerError, PeerError) as error:
            self._say(reply)
            self.fail_link(handle, error)
        self.outlet.flush()

    def _attach_inbound(self, link: Link, attach: p.Attach, reply: p.Attach) -> None:
        reply.source, target = attach.source, attach.target
        if isinstance(target, p.Coordinator):
            raise ConditionError(Condition.NOT_IMPLEMENTED, "transactions are not supported")
        if not isinstance(target, p.Target):
            raise ConditionError(Condition.INVALID_FIELD, "a sending link needs a target")
        inbound = Inbound(link.handle, attach.initial_delivery_count or 0, b"", False)
        if target.address == MANAGEMENT:
            reply.properties = _paired(attach)
            inbound.serve = lambda request: self.connection.suspend(partial(self._serve, link.name, request))
        else:
            inbound.address, inbound.is_keyed, destination, target = link.termini.writing(target)
            if destination is not None:
                link.watch(destination)
        link.address = target.address
        reply.target, reply.max_message_size = target, self.halves.gate.message_bytes_max
        self._say(reply)
        self.intake.add(inbound)

    def _attach_outbound(self, link: Link, attach: p.Attach, reply: p.Attach) -> None:
        reply.target, settles = attach.target, attach.snd_settle_mode == p.SETTLED
        if attach.source is None:
            raise ConditionError(Condition.INVALID_FIELD, "a receiving link needs a source")
        if attach.source.address == MANAGEMENT:
            reply.properties, settles = _paired(attach), True
            if link.name in self._replies:
                raise ConditionError(Condition.PRECONDITION_FAILED, "this management link is already attached")
            reading = Reading(Replies(self.halves.gate.allowance), "", {}, attach.source)
        else:
            reading = link.termini.reading(attach.source)
        source, arguments = reading.source, reading.arguments | _consumer_arguments(attach)
        outbound = Outbound(self.outlet, source, reading.queue_name, link.name, link.handle, settles, arguments)
        if 0 < attach.max_message_size < _NO_LIMIT_BYTES:
            outbound.message_bytes_max = attach.max_message_size
            outbound.no_ack = settles and isinstance(source, Mailbox | Replies)
        source.attach(outbound)
        self.outlet.links[link.handle] = outbound
        outbound.argument_bytes += len(p.encode(reading.terminus))  # For its property filters.
        outbound.grew(outbound.argument_bytes)
        if isinstance(source, Replies):
            self._replies[link.name], outbound.form = source, FINISHED
        elif isinstance(source, EntrySource):
            outbound.form = ENTRY
        link.address, link.settle_mode = reading.terminus.address, p.SETTLED if settles else p.UNSETTLED
        reply.source, reply.max_message_size = reading.terminus, attach.max_message_size
        reply.snd_settle_mode, reply.rcv_settle_mode = link.settle_mode, attach.rcv_settle_mode
        self._say(reply)

    async def _serve(self, link_name: str, request: bytes) -> None:
        commits = self.connection.commits
        if self.halves.gate.uncommitted:
            await commits.synced()
        if not self.connection.is_open(self):
            return
        try:
            if (replies := self._replies.get(link_name)) is None:
                raise SessionError(Condition.PRECONDITION_FAILED, f"the link pair '{link_name}' has no receiving half")
            response = await respond(self.session, request, lambda: self.connection.is_open(self))
            await commits.synced()
            replies.put(response)
        except (BrokerError, PeerError) as error:
            self.connection.fail_session(self.number, error)

    def detach(self, detach: p.Detach) -> None:
        if detach.handle in self.links:
            self._remove([detach.handle], False)
            self.outlet.wake()
            self.connection.send_after_commit(p.encode_frame(self.number, p.Detach(detach.handle, detach.closed)))
        else:
            self.halves.require_detaching(detach.handle)
            self.halves.detaching.remove(detach.handle)

    def fail_link(self, handle: int, error: Exception) -> None:
        if handle in self.links:
            _logger.info("Detaching link %d of session %d of %s: %s", handle, self.number, self.connection.name, error)
            self._remove([handle], False)
            self.halves.detaching.add(handle)
            self.intake.seal(p.encode_frame(self.number, p.Detach(handle, True, error_for(error))))
            self.connection.commits.turns.soon(self.outlet.wake)

    def _remove(self, handles: list[int], has_failed: bool) -> None:
        links = [self.links.pop(handle) for handle in handles]
        outbound = [self.outlet.links[handle] for handle in handles if handle in self.outlet.links]
        self.outlet.remove(outbound, has_failed)
        for each in outbound:
            if each.form == FINISHED:
                del self._replies[each.tag]
        for link in links:
            if link.handle in self.intake.links:
                self.intake.remove(self.intake.links[link.handle])
            link.close()

    def close(self) -> None:
        """Call `outlet.wake` afterwards, so that others get what this session held."""
        self._remove(list(self.links), True)

    def check_rights(self) -> None:
        for link in self.consumers:
            if not isinstance(link.source, Mailbox):
                try:
                    self.session.check("read", "queue", link.queue_name)
                except AccessRefusedError as error:
                    self.fail_link(link.handle, error)


def _paired(attach: p.Attach) -> dict[str, bool]:
    if (attach.properties or {}).get("paired") is not True:
        raise ConditionError(Condition.INVALID_FIELD, "a management link must have the property 'paired' set to true")
    return {"paired": True}


def _consumer_arguments(attach: p.Attach) -> Table:
    priority = (attach.properties or {}).get("rabbitmq:priority")
    return {"x-priority": int(priority)} if isinstance(priority, int) else {}
