"""Every fixed limit on what a peer may send. docs/limits.md lists them for users."""

from typing import Final

NAME_BYTES_MAX: Final = 255
FILTER_VALUE_BYTES_MAX: Final = 2**15 - 1  # The longest string of the Stream protocol.
NESTING_DEPTH_MAX: Final = 64
HANDSHAKE_SECONDS: Final = 10.0
HANDSHAKE_FRAME_BYTES_MAX: Final = 8192
UNPACKED_BYTES_MAX: Final = 64 * 2**20
TABLE_BYTES_MAX: Final = 2**20
DECODED_VALUES_MAX: Final = 2**20
HEADERS_BYTES_MAX: Final = TABLE_BYTES_MAX // 2  # Leaves room for the headers that a broker adds.
PATTERN_BYTES_MAX: Final = 16 * 2**10
PASSWORD_BYTES_MAX: Final = 4096
HTTP_HEAD_BYTES_MAX: Final = 64 * 1024
HTTP_BODY_BYTES_MAX: Final = 2**20
HTTP_LARGE_BODY_BYTES_MAX: Final = 32 * 2**20  # For messages and definitions.
HTTP_MESSAGES_MAX: Final = 10_000  # Taken or loaded in one request.
PARTITIONS_MAX: Final = 4096
TTL_MS_MAX: Final = 315_360_000_000  # Ten years.
UNACKNOWLEDGED_MAX: Final = 250_000  # On one AMQP channel. Deliveries wait at this many.
HELD_BYTES_MAX: Final = 256 * 2**20  # In the open transactions and unfinished messages of one AMQP connection.
CONNECTIONS_MAX: Final = 100_000
CONNECTIONS_MEMORY_DIVISOR: Final = 4  # All connections together hold at most the machine's memory over this.
HANDSHAKES_MAX: Final = 10_000  # Connections that have not logged in yet.
HTTP_CONNECTIONS_MAX: Final = 1024
HTTP_BODIES_MAX: Final = 128  # Being received at once. Further requests wait.
HTTP_LARGE_BODIES_MAX: Final = 4
HTTP_SESSIONS_PER_USER_MAX: Final = 100  # One more login ends the oldest.
NOTE_BYTES_MAX: Final = 16 * 2**10  # The annotations that AMQP 1.0 consumers have added to one message.
NOTES_BYTES_MAX: Final = 16 * 2**20  # What one AMQP 1.0 disposition adds to all its messages together.
LINK_NAME_BYTES_MAX: Final = 1024
PARKED_BYTES_MAX: Final = 16 * 2**20  # Sent on one AMQP 1.0 connection in an alarm. Then it is no longer read from.
FILTER_FIELDS_MAX: Final = 32  # In the property filters of one AMQP 1.0 link.
REPLIES_BYTES_MAX: Final = 16 * 2**20  # Waiting for one direct reply-to consumer.
REMOTE_FRAME_BYTES_MAX: Final = 2**30  # From another broker, whose chunks are not bound by the negotiated frame size.
REMOTE_BODY_BYTES_MAX: Final = 512 * 2**20  # From another broker over AMQP. RabbitMQ's highest setting.
