"""Every Python that the tests start runs this. A third of importing Prefect goes to searching for cycles."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
