"""Between the pieces of a stream and AMQP messages."""

# Compiled with mypyc.

from ....protocol.amqp091.parcels import Parcel, persistent
from ....protocol.convert.to_amqp10 import ToAmqp10
from ....protocol.limits import FILTER_VALUE_BYTES_MAX
from ....protocol.stream.chunk import ChunkBuilder
from ....protocol.stream.entries import split
from ....protocol.stream.pieces import Piece, pieces_of, run_of
from ...crossing.entries import EntryConverter


def to_parcels(converter: EntryConverter, piece: Piece, first_tag: int) -> list[Parcel]:
    """A stream's messages are on disk, so those that do not say otherwise become persistent."""
    parcels: list[Parcel] = []
    for number, entry in enumerate(split(run_of(piece))):
        message = converter.message(entry, piece.first_offset + number)
        parcels.append(Parcel(first_tag + number, False, message.address, persistent(message.properties), message.body))
    return parcels


def to_pieces(converter: ToAmqp10, parcels: list[Parcel], first_offset: int) -> list[Piece]:
    builder = ChunkBuilder()
    for parcel in parcels:
        entry = converter.convert(parcel.address, parcel.properties, parcel.body)
        builder.add_message(entry, converter.filter_value[:FILTER_VALUE_BYTES_MAX])
    return pieces_of(builder, first_offset, 0)
