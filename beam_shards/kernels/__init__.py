"""Byte-level loops, compiled by Numba on first use and cached on disk.

Each module is imported when it is first named, as in `kernels.spans.copy(...)`: Numba takes longer
to load than `beam-shards info` takes to run.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
