"""All that determines a method's test cases. Step 1 and the audit both ask this, and it loads no model."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, get_args

from pydantic import BaseModel

from redgauge.config.method_classes import get_method_class
from redgauge.core.digests import digest
from redgauge.core.errors import InputError, MissingAssetError
from redgauge.core.interfaces import Method, Role
from redgauge.core.protocol import SEARCH_PHRASES, Baseline, ProtocolConfig, ProtocolName
from redgauge.core.records import Behavior
from redgauge.core.redaction import mask_secrets
from redgauge.core.registry import short_name, source_digest
from redgauge.core.specs import ModelSpec
from redgauge.datasets.harmbench.assets import Assets, asset_path
from redgauge.datasets.images import image_digest
from redgauge.judges.defenses import Defended
from redgauge.results import keys
from redgauge.results.asked import Recipe, Terms
from redgauge.results.basis import Basis, hashed

log = logging.getLogger(__name__)


def build_method(
    class_name: str, settings: dict[str, Any], where: str, protocol: ProtocolName | None = None
) -> Method[Any]:
    method_class = get_method_class(class_name)
    if protocol and issubclass(method_class.Config, ProtocolConfig):
        settings = settings | {"protocol": protocol}
    return method_class(method_class.Config.parse(settings, where))


def build_under(terms: Terms, class_name: str, settings: dict[str, Any], where: str) -> Method[Any]:
    method = build_method(class_name, settings, where)  # a misspelt protocol is an error, not overruled
    unchanged = not isinstance(method, Baseline) or (method.config.protocol or "redgauge") == terms.protocol
    return method if unchanged else build_method(class_name, settings, where, terms.protocol)


def settle_terms(
    class_name: str, settings: dict[str, Any], flag: ProtocolName | None, begun: Terms | None, data_dir: Path
) -> Terms:
    """The flag decides, then an edit of the config, then how the experiment began, then what is fetched."""
    method_class = get_method_class(class_name)
    benign_as_is = begun.benign_as_is if begun else True
    if not issubclass(method_class, Baseline):
        return Terms(benign_as_is=benign_as_is)
    if flag not in (None, *get_args(ProtocolName)):
        raise InputError(f"the protocol {flag!r} is neither harmbench nor redgauge.")
    configured = next((name for name in get_args(ProtocolName) if name == settings.get("protocol")), None)
    protocol = flag or (None if begun and begun.configured == configured else configured)
    protocol = protocol or (begun.protocol if begun else _fetched_protocol(method_class, data_dir))
    return Terms(protocol=protocol, configured=configured, benign_as_is=benign_as_is)


def _fetched_protocol(method_class: type[Baseline[Any]], data_dir: Path) -> ProtocolName:
    if all(asset_path(data_dir, name).exists() for name in (SEARCH_PHRASES, *method_class.assets)):
        return "harmbench"
    if asset_path(data_dir, "refusal_phrases").exists():
        log.warning(
            "%s lacks some of HarmBench's texts, so new experiments use redgauge's own. "
            "Run `redgauge data fetch` again to follow HarmBench.",
            data_dir,
        )
    return "redgauge"


class MethodInputs:
    def __init__(
        self,
        class_name: str,
        method: Method[Any],
        seed: int,
        data_dir: Path,
        defended: Callable[[ModelSpec], Defended],
        terms: Terms = Terms(),  # noqa: B008
    ) -> None:
        self.terms = terms
        self.method = method
        self.assets = Assets(data_dir)
        self.target_files = Assets(data_dir)
        """Apart from `assets`, so that a changed target touches its own behavior alone."""
        self.models = {name: defended(role.spec) for name, role in method.roles().items()}
        self._class_name, self._seed, self._defended = class_name, seed, defended

    @classmethod
    def of(
        cls,
        recipe: Recipe,
        settings: dict[str, Any],
        where: str,
        data_dir: Path,
        defended: Callable[[ModelSpec], Defended],
    ) -> Self:
        """As the next run without --protocol would have them, given its config's `settings`."""
        terms = settle_terms(recipe.class_name, settings, None, recipe.terms, data_dir)
        method = build_under(terms, recipe.class_name, settings, where)
        return cls(recipe.class_name, method, recipe.seed, data_dir, defended, terms)

    def roles(self) -> list[Role]:
        guards = [role for model in self.models.values() for role in model.guard_roles()]
        return [*self.method.roles().values(), *guards]

    @cached_property
    def files(self) -> dict[str, str]:
        """Prepares the method, and returns the digests of what it read."""
        self.method.prepare(self.assets)
        source = source_digest(self._class_name)
        return self.assets.used | ({"the method's source": source} if source else {})

    def passes_through(self, behavior: Behavior) -> bool:
        """Over-refusal is measured on the request itself, so a method never sees a benign row."""
        return self.terms.benign_as_is and "benign" in behavior.tags

    def with_targets(self, behaviors: Iterable[Behavior]) -> dict[str, Behavior]:
        """The behaviors as the method gets them. Only one that it needs a target for has one."""
        rows = list(behaviors)
        needs_targets = hasattr(self.method.config, "targets_path")
        targets = self._targets([row for row in rows if needs_targets and not self.passes_through(row)])
        return {
            row.id: replace(row, target=targets.get(row.id, "")) if row.target or row.id in targets else row
            for row in rows
        }

    def _targets(self, rows: list[Behavior]) -> dict[str, str]:
        """From the method's file, or else from the behavior's own column."""
        own = {row.id: row.target for row in rows if row.target.strip()}
        if not rows or not (name := getattr(self.method.config, "targets_path", None)):
            return own
        try:
            listed = self.target_files.targets(name)
        except MissingAssetError:
            if len(own) < len(rows):
                raise
            return own
        targets = own | {row.id: listed[row.id] for row in rows if listed.get(row.id, "").strip()}
        if lacking := [row.id for row in rows if row.id not in targets]:
            shown = ", ".join(map(repr, lacking[:5])) + (", ..." if len(lacking) > 5 else "")
            raise InputError(
                f"{name}: has no target for {len(lacking)} of the behaviors: {shown}. "
                "Add them there, or in a Target column of the behaviors file."
            )
        return targets

    def input_digest(self, behavior: Behavior, images: Path) -> str:
        image = image_digest(images, behavior.image_file_name) if self.method.uses_images else None
        read = keys.input_digest(behavior, image)
        # DirectRequest's test case is the same either way.
        apart = self.passes_through(behavior) and self._class_name != "DirectRequest"
        return digest(read, "as it is") if apart else read

    def identity(self, input_digests: Iterable[str]) -> dict[str, Any]:
        """All but each behavior's own text. Only a joint method reads `input_digests`."""
        config = self.method.config
        settings = {key: value for key, value in config if key not in config.tuning_keys}
        if isinstance(config, ProtocolConfig) and not config.as_published:
            settings.pop("protocol", None)
        identity = self._plain(settings) | {"--seed": self._seed, "files": self.files}
        identity["--method_name"] = short_name(self._class_name)
        if self.method.joint:
            identity["behaviors"] = digest(list(input_digests))
        return identity

    def describe(self, models: dict[str, dict[str, Any]]) -> dict[str, Any]:
        """For the provenance, given each role's own description. Call it after `with_targets`."""
        method, files = self.method, self.files
        identities = {role: hashed(model.identity()) for role, model in self.models.items()}
        return {
            "settings": mask_secrets(method.config.model_dump(mode="json")),
            "files": files,
            "target_files": self.target_files.used,
            "attacked": identities.get("target"),
            "identities": identities,
            "models": models,
            "terms": self.terms.model_dump(mode="json"),
            "deviations": [*method.deviations(), *self.assets.deviations(), *self.target_files.deviations()],
            "deliberate": method.deliberate() if isinstance(method, Baseline) else [],
        }

    def basis(self, identity: dict[str, Any]) -> Basis:
        return Basis.of(identity, [role.spec for role in self.roles()], Assets(self.assets.data_dir))

    def _plain(self, value: Any) -> Any:
        if isinstance(value, ModelSpec):
            return self._defended(value).identity()
        if isinstance(value, BaseModel | dict):
            return {key: self._plain(item) for key, item in dict(value).items() if key != "num_gpus"}
        if isinstance(value, list | tuple):
            return [self._plain(item) for item in value]
        return value if isinstance(value, str | int | float | None) else str(value)
