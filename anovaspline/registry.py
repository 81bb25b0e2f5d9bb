"""Plugins: the hooks through which bases, partitions and penalties arrive, built-ins included."""

import dataclasses
import threading
import warnings
from collections.abc import Mapping
from importlib.metadata import entry_points
from numbers import Real
from typing import Any

import pluggy

from anovaspline import bases, partitions
from anovaspline.errors import DataError, PluginError
from anovaspline.penalties import Penalty
from anovaspline.penalties import builtin as criteria

hookimpl = pluggy.HookimplMarker("anovaspline")
_hookspec = pluggy.HookspecMarker("anovaspline")

_HOOKS: dict[str, type] = {
    "anovaspline_bases": bases.Basis,
    "anovaspline_partitions": partitions.Partition,
    "anovaspline_penalties": Penalty,
}


class _BuiltIns:
    """The signatures of the hooks, and the built-in plugin. A hook maps names to classes."""

    @_hookspec
    @hookimpl
    def anovaspline_bases(self) -> dict[str, type]:
        return {"bspline": bases.BSpline, "legendre": bases.Legendre}

    @_hookspec
    @hookimpl
    def anovaspline_partitions(self) -> dict[str, type]:
        return {
            "regular": partitions.Regular,
            "quantile": partitions.Quantile,
            "breaks": partitions.Breaks,
            "irregular": partitions.Irregular,
        }

    @_hookspec
    @hookimpl
    def anovaspline_penalties(self) -> dict[str, type]:
        return {
            "aic": criteria.AIC,
            "bic": criteria.BIC,
            "br": criteria.BirgeRozenholc,
            "penA": criteria.PenA,
            "penB": criteria.PenB,
            "castellan": criteria.Castellan,
            "slope": criteria.Slope,
        }


@dataclasses.dataclass(frozen=True)
class PluginInfo:
    """What one plugin supplies, or the `error` that kept it from loading."""

    name: str
    bases: tuple[str, ...] = ()
    partitions: tuple[str, ...] = ()
    penalties: tuple[str, ...] = ()
    error: str | None = None


class Registry:
    """A pluggy manager that admits a plugin whole or not at all."""

    def __init__(self) -> None:
        self.manager = pluggy.PluginManager("anovaspline")
        self.manager.add_hookspecs(_BuiltIns)
        self.classes: dict[type, dict[str, type]] = {kind: {} for kind in _HOOKS.values()}
        self.plugins: list[PluginInfo] = []
        self.register(_BuiltIns(), "anovaspline")

    def discover(self) -> None:
        """Load each entry point by itself, since pluggy's loader stops at the first failure."""
        for entry in sorted(entry_points(group="anovaspline"), key=lambda e: (e.name, e.value)):
            try:
                self.register(entry.load(), entry.name)
            except Exception as error:
                reason = f"{type(error).__name__}: {error}"
                self.plugins.append(PluginInfo(entry.name, error=reason))
                warnings.warn(f"The plugin {entry.name!r} was not loaded. {reason}", stacklevel=2)

    def register(self, plugin: object, name: str) -> None:
        """Check a plugin and add its classes. If it has any fault, add none of them."""
        if self.manager.is_registered(plugin):
            return
        if self.manager.has_plugin(name):
            raise PluginError(f"A plugin named {name!r} is already loaded. Rename one of them.")
        try:
            self.manager.register(plugin, name)
            supplied = self._supplied(plugin)
        except Exception as error:
            if self.manager.is_registered(plugin):
                self.manager.unregister(plugin)
            raise PluginError(f"The plugin {name!r} is faulty: {error}") from error
        for hook, classes in supplied.items():
            self.classes[_HOOKS[hook]].update(classes)
        basis_names, partition_names, penalty_names = (tuple(supplied[hook]) for hook in _HOOKS)
        self.plugins.append(PluginInfo(name, basis_names, partition_names, penalty_names))

    def _supplied(self, plugin: object) -> dict[str, dict[str, type]]:
        """Call each of a plugin's hook functions, and return its checked classes by hook.

        A function marked with ``specname=`` has a name of its own, so one hook can have several.
        """
        implementations = {
            implementation: caller.name
            for caller in self.manager.get_hookcallers(plugin) or ()
            for implementation in caller.get_hookimpls()
            if implementation.plugin is plugin
        }
        if not implementations:
            raise PluginError(f"it has no hook. Mark one of {list(_HOOKS)} with @asp.hookimpl.")
        supplied: dict[str, dict[str, type]] = {hook: {} for hook in _HOOKS}
        for implementation, hook in implementations.items():
            if hook not in _HOOKS:
                if implementation.optionalhook:  # It is meant for another release.
                    continue
                raise PluginError(f"{hook!r} is not a hook. Use one of {list(_HOOKS)}.")
            classes, kind = implementation.function(), _HOOKS[hook]
            if not isinstance(classes, Mapping):
                raise PluginError(f"{hook} must return a dict from name to class.")
            for key, cls in classes.items():
                if not (isinstance(cls, type) and issubclass(cls, kind)):
                    raise PluginError(f"{key!r} must be a subclass of asp.{kind.__name__}.")
                if not dataclasses.is_dataclass(cls):
                    raise PluginError(f"{key!r} needs @dataclass(frozen=True).")
                if key in self.classes[kind] or key in supplied[hook]:
                    raise PluginError(f"the name {key!r} is taken. Choose another.")
                supplied[hook][key] = cls
        return supplied


_lock = threading.RLock()
_registry: Registry | None = None


def _loaded() -> Registry:
    global _registry
    with _lock:
        if _registry is None:
            _registry = Registry()
            _registry.discover()
        return _registry


def plugins() -> list[PluginInfo]:
    """Return every plugin that was found, with what it supplies or why it failed."""
    return list(_loaded().plugins)


def register(plugin: object, name: str | None = None) -> None:
    """Add a module or object with `hookimpl` functions, without packaging it."""
    registry = _loaded()
    registry.register(plugin, name or registry.manager.get_canonical_name(plugin))


def find(kind: type, name: str) -> type:
    """Return the class of this kind that is registered under a name."""
    registry = _loaded()
    if name not in registry.classes[kind]:
        failures = "".join(f" {p.name!r} failed: {p.error}" for p in registry.plugins if p.error)
        raise PluginError(
            f"No {kind.__name__.lower()} is named {name!r}. Install or register its plugin, or "
            f"use one of {sorted(registry.classes[kind])}.{failures}"
        )
    return registry.classes[kind][name]


def name_of(part: object) -> tuple[str, str]:
    """Return the interface and the registered name of a basis, partition or penalty."""
    for kind, classes in _loaded().classes.items():
        for name, cls in classes.items():
            if type(part) is cls:
                return kind.__name__, name
    raise PluginError(
        f"{type(part).__name__} is not registered, so a saved model could not find it again. "
        "Return it from a hook and call asp.register."
    )


def resolve[Part](kind: type[Part], part: Any) -> Part:
    """Return an instance of `kind`, from itself, its class or its registered name."""
    if isinstance(part, str):
        part = find(kind, part)
    if isinstance(part, type) and issubclass(part, kind):
        part = part()
    if not isinstance(part, kind):
        what = kind.__name__
        raise DataError(f"{what.lower()}={part!r} must be an asp.{what} object or a name.")
    return part


def resolve_penalty(penalty: Any) -> Penalty:
    """Return a penalty from an object, a name, a price per dimension, or `None` for the default."""
    if isinstance(penalty, Real):
        if not 0 <= float(penalty) < float("inf"):
            raise DataError(f"penalty={penalty!r} must be a finite number, zero or more.")
        return criteria.AIC(float(penalty))
    return criteria.Castellan() if penalty is None else resolve(Penalty, penalty)
