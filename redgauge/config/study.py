"""How to tell a study's file, such as eval.yaml, from a models or judges file that it can stand in for."""

from pathlib import Path
from typing import Any, Literal

from redgauge.config.defaults import JUDGES_CONFIG, MODELS_CONFIG

Section = Literal["models", "judges"]

DEFAULT_FILES: dict[Section, Path] = {"models": MODELS_CONFIG, "judges": JUDGES_CONFIG}
_SIGNS = {"models", "judges", "methods", "behaviors_path", "cls_path"}


def is_study(content: dict[str, Any]) -> bool:
    return not _SIGNS.isdisjoint(content) and not any(map(_is_entry, content.values()))


def _is_entry(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    model = value.get("model")
    return isinstance(value.get("type"), str) or (isinstance(model, dict) and "model_name_or_path" in model)


def inline_entries(content: dict[str, Any], section: Section) -> dict[str, Any]:
    """A name with nothing after its colon is looked up as a listed name is."""
    entries = content.get(section)
    return {k: v for k, v in entries.items() if v is not None} if isinstance(entries, dict) else {}
