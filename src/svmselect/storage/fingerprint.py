"""A digest of everything that a result depends on, so that stored work is never reused for other inputs."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import numpy as np
from scipy import sparse

from svmselect.storage.codec import FIELDS, FINGERPRINT_CLASSES

NOT_FINGERPRINTED = frozendict(fingerprinted=False)  # Metadata for a field that affects no result.
MAX_DEPTH = 12  # Users' objects may contain reference cycles.


def _get_non_default_fields(value: Any) -> dict[str, Any]:
    """Omit fields at their default, so that adding a field leaves existing fingerprints unchanged."""
    stored_names = FIELDS.get(type(value).__name__, {})
    non_default = {}
    for field in fields(value):
        default = field.default if field.default_factory is MISSING else field.default_factory()
        actual = getattr(value, field.name)
        is_default = default is not MISSING and _to_json(actual) == _to_json(default)
        if field.metadata.get("fingerprinted", True) and not is_default:
            non_default[stored_names.get(field.name, field.name)] = actual
    return non_default


def _get_state(value: Any) -> Any:
    """Return the components that determine the behaviour of an arbitrary object."""
    if is_dataclass(value) and not isinstance(value, type):
        return _get_non_default_fields(value)
    if sparse.issparse(value):
        return [value.shape, value.data, value.indices.astype(np.int64), value.indptr.astype(np.int64)]
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_consts, value.co_names]
    if isinstance(value, FunctionType):
        return [value.__code__, value.__defaults__, [cell.cell_contents for cell in value.__closure__ or ()]]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, type):
        return FINGERPRINT_CLASSES.get(value.__qualname__, value.__qualname__)
    state = value.get_params(deep=False) if hasattr(value, "get_params") else getattr(value, "__dict__", {})
    return [_get_state(type(value)), getattr(value, "__name__", ""), state]


def _to_json(value: Any, depth: int = 0) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return int(value) if value.is_integer() else repr(value)
    if depth > MAX_DEPTH:
        return None
    if isinstance(value, np.ndarray):
        if value.dtype.names:
            return _to_json([value[name] for name in value.dtype.names], depth + 1)
        if value.dtype.kind in "OUS":
            return list(map(str, value.ravel()))
        return [value.shape, hashlib.sha256(np.ascontiguousarray(value, float).data).hexdigest()]
    if isinstance(value, Mapping):
        return {str(name): _to_json(part, depth + 1) for name, part in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    if isinstance(value, list | tuple):
        return [_to_json(part, depth + 1) for part in value]
    return _to_json(_get_state(value), depth + 1)


def compute_fingerprint(**parts: Any) -> str:
    """Return the SHA-256 digest of the named `parts`. A part that is None is omitted."""
    document = _to_json({name: part for name, part in parts.items() if part is not None})
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()
