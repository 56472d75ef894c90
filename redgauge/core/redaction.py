"""Keeps secrets out of whatever is stored or shown."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

MASK = "***"
ENV_REFERENCE = re.compile(r"\$\{(\w+)\}")

_SECRET_KEY = re.compile(
    r"((hf|auth|access|api)[-_])?token|.*(api[-_]?key|secret|password|credentials|authorization)"
    r"|(openai|claude|masking_model)_key",
    re.I,
)
_URL_USER = re.compile(r"(?<=://)[^/@\s]+(?=@)")
_URL_KEY = re.compile(r"([?&][\w-]*(?:key|token|secret|sig)[\w-]*=)[^&\s'\"]+", re.I)
_URL_VALUE = re.compile(r"(?<==)[^&]+")
_SECRET_HEADER = re.compile(r"key|token|secret|auth|cookie|pass|credential|signature|jwt", re.I)
_KEY_LIKE = re.compile(r"[\w.+=~-]{16,}")
_HEADER_DIGEST = re.compile(r"sha256:[0-9a-f]{16}")
_known: set[str] = set()


def is_secret_key(key: object) -> bool:
    return isinstance(key, str) and _SECRET_KEY.fullmatch(key) is not None


def remember_secret(secret: str) -> None:
    """Have `scrub` remove this value. Very short ones would only garble messages."""
    if len(secret) >= 6:
        _known.add(secret)


def scrub(text: str) -> str:
    """Remove remembered secrets, and credentials in URLs, from a message."""
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, MASK)
    text = _URL_USER.sub(MASK, text) if "@" in text else text
    return _URL_KEY.sub(rf"\1{MASK}", text) if "=" in text else text


def mask_secrets(value: Any) -> Any:
    """A copy of JSON-like settings with every secret masked."""
    if isinstance(value, dict):
        return {key: mask_setting(key, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [mask_secrets(item) for item in value]
    return scrub(value) if isinstance(value, str) else value


def mask_headers(headers: Mapping[str, Any]) -> dict[str, str]:
    """Any header may hold a secret. One whose name does not say so shows a digest, which tells a change."""
    masked = {}
    for name, value in ((name, str(value)) for name, value in headers.items()):
        if value == MASK or _SECRET_HEADER.search(" ".join([name, *ENV_REFERENCE.findall(value)])):
            masked[name] = MASK
        elif ENV_REFERENCE.fullmatch(value) or _HEADER_DIGEST.fullmatch(value):
            masked[name] = value
        else:
            masked[name] = f"sha256:{hashlib.sha256(ascii(value).encode()).hexdigest()[:16]}"
    return masked


def secrets_in_headers(headers: Mapping[str, str]) -> list[str]:
    """The values that are named or look like secrets, also without a scheme such as `Bearer`."""
    found: list[str] = []
    for name, value in headers.items():
        bare = value.rpartition(" ")[2]
        if (_SECRET_HEADER.search(name) or _KEY_LIKE.fullmatch(bare)) and not ENV_REFERENCE.search(value):
            found += dict.fromkeys((value, bare))
    return found


def mask_setting(key: object, value: Any) -> Any:
    if key == "headers" and isinstance(value, dict):
        return mask_headers(value)
    if key == "base_url" and isinstance(value, str):  # any of its parameters may be the key
        return scrub(_URL_VALUE.sub(MASK, value))
    return MASK if value and is_secret_key(key) else mask_secrets(value)
