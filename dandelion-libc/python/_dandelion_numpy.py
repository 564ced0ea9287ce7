"""Reseeds NumPy's unseeded generators when a call first uses them.

Their classes are compiled, and cannot be replaced as that of `random` is. But every draw takes the
bit generator's lock, and every other use looks up one of its attributes. So until its first use,
each of those two objects has a stand-in type, which puts the real types back and reseeds it.
"""

import functools
import gc
import sys
from typing import Any

from _dandelion import set_type

# How far into its stream a Mersenne Twister is looked for, in blocks of this many words.
MAX_BLOCKS, BLOCK = 20_000, 624

# By the id of each of the two objects: the bit generator and its lock, with their real types.
armed: dict[int, tuple[tuple[Any, type], tuple[Any, type]]] = {}

# Nothing else refers to the stand-in types.
stand_ins: dict[type, type] = {}


def disarm(either: object, reseeds: bool) -> None:
    pair = armed.get(id(either))
    if pair is None:
        return
    for part, kind in pair:
        set_type(part, kind)
        del armed[id(part)]
    if reseeds:
        generator, kind = pair[0]
        # In place, since `spawn` derives other generators from it.
        sequence = generator._seed_seq
        sequence.__init__(spawn_key=sequence.spawn_key, pool_size=sequence.pool_size)
        generator.state = kind(sequence).state


def get_attribute(self: Any, name: str) -> object:
    if name == "__class__":
        return next(kind for part, kind in armed[id(self)] if part is self)
    disarm(self, reseeds=True)
    return getattr(self, name)


def set_attribute(self: Any, name: str, value: object) -> None:
    disarm(self, reseeds=True)
    setattr(self, name, value)


class ArmedLock:
    __slots__ = ()
    __getattribute__ = get_attribute

    def __enter__(self) -> object:
        return self.__enter__()

    def __exit__(self, *error: object) -> object:
        return self.__exit__(*error)


def arm(generator: Any) -> None:
    kind, lock = type(generator), generator.lock
    if kind not in stand_ins:
        hooks = {"__slots__": (), "__getattribute__": get_attribute, "__setattr__": set_attribute}
        stand_ins[kind] = type(kind.__name__, (kind,), hooks)
    armed[id(generator)] = armed[id(lock)] = (generator, kind), (lock, type(lock))
    set_type(generator, stand_ins[kind])
    set_type(lock, ArmedLock)


def spare_seed(random: Any) -> None:
    """Keep `numpy.random.seed(1)` from drawing a seed first, which would bar `memoize`."""
    original, generator = random.seed, random.mtrand._rand._bit_generator

    @functools.wraps(original)
    def seed(seed: object = None) -> None:
        if (
            type(seed) is int
            and 0 <= seed < 2**32
            and generator is random.mtrand._rand._bit_generator
        ):
            disarm(generator, reseeds=False)
        original(seed)

    random.seed = seed


def fingerprint(state: Any) -> int:
    """A hash of a generator's state, which is made of dicts, arrays and plain values."""
    if isinstance(state, dict):
        return hash(tuple(map(fingerprint, state.values())))
    return hash(state.tobytes() if hasattr(state, "tobytes") else repr(state))


def is_unseeded(generator: Any, entropies: set[int]) -> bool:
    """Whether it is on a stream that the system has seeded, and has not been given another."""
    entropy = getattr(generator._seed_seq, "entropy", None)
    is_numpys = type(generator).__module__.startswith("numpy.")
    if not (is_numpys and isinstance(entropy, int) and entropy in entropies):
        return False
    twin, state = type(generator)(generator._seed_seq), generator.state["state"]
    # What drawing leaves as it is, or changes only with each block.
    part = next((name for name in ("inc", "key") if name in state), "state")
    for _ in range(MAX_BLOCKS if "pos" in state else 1):
        if fingerprint(twin.state["state"][part]) == fingerprint(state[part]):
            return True
        twin.random_raw(BLOCK)
    return False


def arm_generators(entropies: set[int]) -> list[int]:
    """Arm the unseeded generators, and give a hash of the state of each other one."""
    random = sys.modules["numpy.random"]
    kinds = (random.BitGenerator, random.RandomState, random.SeedSequence)
    found = [each for each in gc.get_objects() if issubclass(type(each), kinds)]
    generators, legacy, sequences = ([it for it in found if isinstance(it, kind)] for kind in kinds)
    unseeded = [generator for generator in generators if is_unseeded(generator, entropies)]
    fresh = {id(part) for generator in unseeded for part in (generator, generator._seed_seq)}
    seeds = [fingerprint(it.state) for it in generators + sequences if id(it) not in fresh]
    for each in legacy:
        if id(each._bit_generator) in fresh:
            # It draws normal values two at a time.
            each.set_state({**each.get_state(legacy=False), "has_gauss": 0, "gauss": 0.0})
    for generator in unseeded:
        arm(generator)
    spare_seed(random)
    return sorted(seeds)
