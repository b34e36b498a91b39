"""Time-series backtesting that checks it never saw the future.

`__init__.pyi` lists the public names. Each loads its module on first use, so importing the package
costs nothing.
"""

import lazy_loader

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)

# `from backtest import *` must not hide scipy's `stats`.
__all__ = [name for name in _names if name not in ("stats", "testing")]
