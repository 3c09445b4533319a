"""Turn raw data into versioned training datasets, and read them back.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that a reader
never loads the engine and the command line starts at once.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
