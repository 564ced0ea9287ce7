"""Keeps calls from sharing random values, although they all start from one snapshot.

A generator of `random` is seeded when a call first draws from it, so a call that draws nothing pays
nothing. One that the script has seeded itself is left alone; registration finds out from `seeds`
whether that seed came from the clock or from random bytes, and then ends start-up before it.
"""

import _random
import _weakref
import posix
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Self

Eager = _random.Random

# Those that have taken their seed from the system.
sown: dict[int, "_weakref.ReferenceType[Lazy]"] = {}

# The state of each generator that the script has seeded, as a hash. None once start-up is over.
seeds: list[int] | None = []

# What NumPy has taken from the system during start-up.
entropies: set[int] = set()

# What the app and its packages want called in the child of a `fork`, which each call is like.
fork_hooks: "list[Callable[[], object]]" = []


class Lazy(Eager):
    """Stands in for the base class of `random.Random`."""

    _is_automatic = True
    _needs_seed = True

    def __new__(cls, *_arguments: object, **_keywords: object) -> "Self":
        # Without a seed, Python 3.10 would draw one here.
        return Eager.__new__(cls, 0)  # type: ignore[call-arg]

    def __init__(self, seed: object = None, /) -> None:
        Lazy.seed(self, seed)

    def seed(self, seed: object = None, /) -> None:
        self._is_automatic = self._needs_seed = seed is None
        if seed is not None:
            Eager.seed(self, seed)
            self._note_seed()

    def _note_seed(self) -> None:
        if seeds is not None:
            seeds.append(hash(Eager.getstate(self)))

    def _sow(self) -> None:
        Eager.seed(self)
        self._needs_seed = False
        sown[id(self)] = _weakref.ref(self)

    def random(self) -> float:
        if self._needs_seed:
            self._sow()
        return Eager.random(self)

    def getrandbits(self, count: int, /) -> int:
        if self._needs_seed:
            self._sow()
        return Eager.getrandbits(self, count)

    def getstate(self) -> tuple[int, ...]:
        if self._needs_seed:
            self._sow()
        return Eager.getstate(self)

    def setstate(self, state: tuple[int, ...], /) -> None:
        Eager.setstate(self, state)
        self._is_automatic = self._needs_seed = False
        self._note_seed()


def register_at_fork(
    *,
    before: object = None,
    after_in_parent: object = None,
    after_in_child: "Callable[[], object] | None" = None,
) -> None:
    # The standard library's hooks are for locks, and for the generator that is seen to here.
    if after_in_child is not None and sys._getframe(1).f_code.co_filename.startswith("/app/"):
        fork_hooks.append(after_in_child)


class NumPyWatch:
    """Notes the entropy that NumPy takes for unseeded generators. As a finder it finds nothing, but
    gets to act between the import of the module that takes it and the first generator."""

    @classmethod
    def find_spec(cls, _name: str, _path: object = None, _target: object = None) -> None:
        module = sys.modules.get("numpy.random.bit_generator")
        if getattr(module, "randbits", cls.draw) != cls.draw:
            vars(module)["randbits"] = cls.draw

    @classmethod
    def draw(cls, bits: int) -> int:
        entropy: int = sys.modules["secrets"].randbits(bits)
        if seeds is not None:
            entropies.add(entropy)
        return entropy


def install() -> None:
    sys.meta_path.insert(0, NumPyWatch)
    vars(_random)["Random"] = Lazy
    for module in (posix, sys.modules.get("os", posix)):
        vars(module)["register_at_fork"] = register_at_fork


def end_start_up() -> list[int]:
    """Have each call seed anew the generators that have been drawn from, and give `seeds`."""
    global seeds
    for reference in sown.values():
        if (generator := reference()) is not None and generator._is_automatic:
            generator._needs_seed = True
            # `gauss` draws two values at a time.
            vars(generator)["gauss_next"] = None
    given, seeds = seeds or [], None
    sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not NumPyWatch]
    if "numpy.random" in sys.modules:
        from _dandelion_numpy import arm_generators

        given += arm_generators(entropies)
    return given
