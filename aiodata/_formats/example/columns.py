"""Reading many records into a column for each feature, with the kernel or else one at a time.

The kernel does not say what is wrong with a batch. It gives up, and the plain code then raises.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from aiodata import _kernel
from aiodata._elements.record_views import RecordViews, Run
from aiodata._formats.example.features import Feature
from aiodata._formats.example.record import (
    CONTEXT,
    SEQUENCES,
    find_entries,
    read_steps,
    read_values,
)
from aiodata._formats.example.values import Indices, count_rows, join_rows
from aiodata.errors import DataLossError, InvalidArgumentError

Records = tuple[bytes, ...] | RecordViews


def read_context(
    records: Records, features: Mapping[str, Feature]
) -> Sequence[tuple[NDArray[Any], Indices | int]]:
    """For each feature its values, and each record's count of them, or the one that all have."""
    kernel = _kernel.records
    if kernel and (columns := kernel.parse_context(_parts(records), _wanted(features))):
        return columns
    rows = [_read(record, i, CONTEXT, features) for i, record in enumerate(records)]
    return [
        join_rows([row[name] for row in rows], feature._kind) for name, feature in features.items()
    ]


def read_sequences(
    records: Records, features: Mapping[str, Feature]
) -> list[tuple[NDArray[Any], Indices, Indices]]:
    """For each sequence its values, each step's count of them, and each record's count of steps."""
    kernel = _kernel.records
    if kernel and (columns := kernel.parse_sequences(_parts(records), _wanted(features))):
        return columns
    rows = [_read(record, i, SEQUENCES, features) for i, record in enumerate(records)]
    columns = []
    for name, feature in features.items():
        sequences = [row[name] for row in rows]
        steps = [step for sequence in sequences for step in sequence or ()]
        columns.append((*join_rows(steps, feature._kind), count_rows(sequences)))
    return columns


def locate(name: str | None, index: int) -> str:
    return f"record {index}" if name is None else f"feature {name!r} of record {index}"


def _parts(records: Records) -> tuple[bytes | Run, ...]:
    return records if isinstance(records, tuple) else records.runs


def _wanted(features: Mapping[str, Feature]) -> tuple[tuple[bytes, int], ...]:
    return tuple([(name.encode(), feature._kind) for name, feature in features.items()])


def _read(
    record: bytes, index: int, section: int, features: Mapping[str, Feature]
) -> dict[str, Any]:
    """Decode each feature in one section of a record. A missing one gives None."""
    read = read_values if section == CONTEXT else read_steps
    name = None
    try:
        entries = find_entries(record, section)
        row = {}
        for name, feature in features.items():
            parts = entries.get(name.encode())
            row[name] = None if parts is None else read(record, parts, feature._kind)
    except DataLossError as error:
        raise DataLossError(f"{locate(name, index)} is damaged: {error}") from None
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{locate(name, index)}: {error}") from None
    return row
