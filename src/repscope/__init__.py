"""Look inside a neural network, layer by layer.

The public names are listed in ``__init__.pyi`` and imported on first use, so that
``import repscope`` does not wait for torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
