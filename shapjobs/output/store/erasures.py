"""Stores the requests to forget, or erasures, in `state/forgotten`. Each request is a file that is never deleted."""

import hashlib
import json
import os
import secrets
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import pyarrow as pa

from shapjobs.common.fingerprint import object_id
from shapjobs.common.partition import Partition
from shapjobs.errors import Interrupted, JobRefused, RunFailed
from shapjobs.output.store.key_lists import KeyList, SaltedList, SecretKey, from_bytes
from shapjobs.output.store.layout import Store
from shapjobs.storage.location import Location

SECRET = "SHAPJOBS_ERASURE_SECRET"


@dataclass(frozen=True)
class Erased:
    """Holds the forgotten keys that one day must leave out, and the secret key that their hashes need."""

    lists: Sequence[KeyList | SaltedList] = ()
    key: SecretKey | None = None

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for keys in self.lists for name in keys.columns))

    def without(self, table: pa.Table) -> pa.Table:
        """Return the input rows that have none of the forgotten keys."""
        if not (self.lists and len(table)):
            return table
        stays = np.ones(len(table), np.bool_)
        for keys in self.lists:
            stays[keys.find([table[name] for name in keys.columns], self.key)[0]] = False
        return table if stays.all() else table.filter(stays)


@dataclass(frozen=True)
class Erasures:
    """Holds an output's requests to forget, and picks those that cover a day."""

    store: Store
    lists: dict[str, KeyList | SaltedList]  # by name
    _by_names: dict[tuple[str, ...], Erased] = field(default_factory=dict)  # a cache: most days share their requests

    @classmethod
    def load(cls, store: Store, names: Iterable[str] | None = None) -> "Erasures":
        names = erasure_names(store) if names is None else list(names)
        return cls(store, dict(zip(names, store.root.map(lambda name: _load(store, name), names), strict=True)))

    def on(self, partition: Partition, key: SecretKey | None = None) -> Erased:
        """Return the keys that one day leaves out. The secret is needed only if some request covers that day."""
        names = tuple(name for name, keys in self.lists.items() if covers(keys, partition))
        if names not in self._by_names:
            by_columns: dict[tuple[str, ...], list[KeyList]] = {}
            salted = []
            for keys in (self.lists[name] for name in names):
                if isinstance(keys, KeyList):
                    by_columns.setdefault(keys.columns, []).append(keys)
                else:
                    salted.append(keys)
            key = key or (derive_key(self.store) if by_columns else None)
            self._by_names.clear()
            self._by_names[names] = Erased([*map(KeyList.union, by_columns.values()), *salted], key)
        return self._by_names[names]


def covers(keys: KeyList | SaltedList, partition: Partition) -> bool:
    """Say whether a request covers a day: any day up to `until`, and any later day that was already published."""
    return (
        keys.until is None
        or partition.date is None
        or partition.date <= keys.until
        or partition.date in keys.later_days
    )


def derive_key(store: Store, first_use: bool = False) -> SecretKey:
    """Derive the key from the environment's secret. With `first_use`, an output that has no secret takes this one."""
    secret = os.environ.get(SECRET, "").strip()
    if not secret:
        raise JobRefused(
            f"set {SECRET} to a long random text, such as `openssl rand -hex 32` prints, and keep it. Forgotten keys "
            "are stored as hashes under it, so `forget` needs it, and so does any run of a day that they cover."
        )
    file = _folder(store) / "secret.check"
    if first_use and file.info() is None:
        salt = secrets.token_hex(16)
        file.create(json.dumps({"salt": salt, "check": object_id(_stretch_secret(secret, salt))}).encode())
    try:
        stored = json.loads(file.read_bytes())
        key = _stretch_secret(secret, stored["salt"])
        check = stored["check"]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise RunFailed(f"{file} is lost or damaged. Restore it.") from None
    if object_id(key) != check:
        raise JobRefused(f"{SECRET} is not the secret with which keys were forgotten in {store.root}.")
    return SecretKey(key)


@lru_cache(maxsize=4)
def _stretch_secret(secret: str, salt: str) -> bytes:
    """Derive a key from the secret with scrypt, whose slowness protects a weak secret from guessing."""
    return hashlib.scrypt(os.fsencode(secret), salt=salt.encode(), n=2**14, r=8, p=1, dklen=48)


def save(store: Store, keys: KeyList) -> str:
    """Store a request as not yet done, and return its name, which is its hash."""
    content = keys.to_bytes()
    name = object_id(content)
    mark(store, name, done=False)  # the same request may have been made before
    (_folder(store) / name).write_bytes(content)
    return name


def _load(store: Store, name: str) -> KeyList | SaltedList:
    content = (_folder(store) / name).read_bytes()
    if object_id(content) != name:
        raise RunFailed(f"{_folder(store) / name} is damaged. Restore it, or delete it and forget those keys again.")
    return from_bytes(content)


def erasure_names(store: Store) -> list[str]:
    return [name for name in _folder(store).children() if "." not in name]


def refuse_new_erasures(store: Store, known: Collection[str]) -> None:
    """Stop a run if keys have been forgotten since it was planned, because its rows may include them."""
    if set(erasure_names(store)) - set(known):
        raise Interrupted("keys were forgotten during the run. Run again.")


def unfinished(store: Store) -> list[str]:
    """List the requests whose rows may still be published, since their `forget` was stopped or failed."""
    names = set(_folder(store).children())
    return sorted(name for name in names if "." not in name and f"{name}.done" not in names)


def mark(store: Store, name: str, done: bool) -> None:
    """Record whether all the rows of a request have been erased."""
    marker = _folder(store) / f"{name}.done"
    if done:
        marker.write_bytes(b"")
    else:
        marker.remove()


def note_background(store: Store, name: str, background_id: str) -> None:
    """Record that a frozen background holds a row of this request."""
    (_folder(store) / f"{name}.in.{background_id}").write_bytes(b"")


def noted_backgrounds(store: Store) -> list[tuple[str, str]]:
    """List each request's name with the id of each background that holds one of its rows."""
    parts = (name.split(".") for name in _folder(store).children())
    return [(part[0], part[2]) for part in parts if len(part) == 3 and part[1] == "in"]


def _folder(store: Store) -> Location:
    return store.root / "state/forgotten"
