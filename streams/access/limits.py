"""The rule that the limits of users and of virtual hosts share."""

from collections.abc import Mapping, Sequence

from ..errors import PreconditionFailedError


def updated_limits(limits: Mapping[str, int], changes: Mapping[str, object], keys: Sequence[str]) -> dict[str, int]:
    """Return `limits` with `changes` made. None or a negative number removes a limit."""
    result = dict(limits)
    for key, value in changes.items():
        if key not in keys:
            raise PreconditionFailedError(f"'{key}' is not a limit; there are {' and '.join(keys)}")
        if value is not None and (isinstance(value, bool) or not isinstance(value, int) or value >= 2**63):
            raise PreconditionFailedError(f"the limit {key} must be an integer, not {value!r}")
        if value is None or value < 0:
            result.pop(key, None)
        else:
            result[key] = value
    return result
