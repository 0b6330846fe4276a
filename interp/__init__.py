"""A mechanistic interpretability workbench for vision-language models.

Names are imported on first use, since torch and transformers take seconds to load. `__init__.pyi` lists them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
