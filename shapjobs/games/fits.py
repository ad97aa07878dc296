"""Caches the arrays that are fitted once for a job, on the driver, and frozen for the workers."""

import io
from collections.abc import Callable

import numpy as np

Arrays = tuple[np.ndarray, ...]


class Fits:
    """Keeps fitted arrays by name, and turns them into bytes and back."""

    def __init__(self, frozen: bytes | None = None) -> None:
        self._fits: dict[str, Arrays] = {}
        for key, array in np.load(io.BytesIO(frozen)).items() if frozen else ():
            name = key.rpartition("-")[0]
            self._fits[name] = (*self._fits.get(name, ()), array)

    def once(self, name: str, fit: Callable[[], Arrays]) -> Arrays:
        """Return the arrays of this name, and call `fit` to make them if they are not cached yet."""
        if name not in self._fits:
            self._fits[name] = fit()
        return self._fits[name]

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for fit in self._fits.values() for array in fit)

    def frozen(self) -> bytes | None:
        arrays = {f"{name}-{i}": array for name, fit in self._fits.items() for i, array in enumerate(fit)}
        content = io.BytesIO()
        np.savez(content, allow_pickle=False, **arrays)
        return content.getvalue() if arrays else None
