"""Makes `random` seed a generator when it is first drawn from, and not when it is made.

A seed follows from a call's inputs, so one taken on import would either bring the snapshot forward
or be the same in every call. This way a call that draws nothing pays nothing. A generator that the
script has seeded itself is left alone.
"""

import _random
import _weakref

Eager = _random.Random

# Those that have taken their seed from the system.
sown: dict[int, "_weakref.ReferenceType[Lazy]"] = {}


class Lazy(Eager):
    """Stands in for the base class of `random.Random`."""

    _is_automatic = True
    _needs_seed = True

    def __init__(self, seed: object = None, /) -> None:
        Lazy.seed(self, seed)

    def seed(self, seed: object = None, /) -> None:
        self._is_automatic = self._needs_seed = seed is None
        if seed is not None:
            Eager.seed(self, seed)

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


def install() -> None:
    vars(_random)["Random"] = Lazy


def forget_seeds() -> None:
    """Have each call seed anew the generators that were drawn from during start-up."""
    for reference in sown.values():
        if (generator := reference()) is not None:
            generator._needs_seed = generator._is_automatic
