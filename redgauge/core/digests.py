"""Content digests, and the seeds derived from them. Stored keys depend on these: do not change them."""

import hashlib
import json
from typing import Any

import orjson

_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode
# orjson writes floats in another form, so it gets only parts that cannot hold one.
_PLAIN = (str, int, type(None))


def sha256(data: bytes | str) -> str:
    if isinstance(data, str):
        data = data.encode("utf-8", "surrogatepass")
    return hashlib.sha256(data).hexdigest()


def digest(*parts: Any) -> str:
    """A 96-bit digest of JSON values."""
    return sha256(_quickly(parts) or _canonical(parts))[:24]


def _quickly(parts: tuple[Any, ...]) -> bytes | None:
    """The canonical form, where orjson's is the same: it leaves DEL and all beyond ASCII unescaped."""
    for part in parts:
        if not isinstance(part, _PLAIN):
            return None
    try:
        encoded = orjson.dumps(parts)
    except TypeError:  # lone surrogates and huge integers
        return None
    return encoded if encoded.isascii() and b"\x7f" not in encoded else None


def derive_seed(*parts: Any) -> int:
    """A 31-bit seed, which every back end and provider accepts."""
    return int(digest(*parts), 16) % 2**31
