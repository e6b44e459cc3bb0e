"""Growth for SB3's own algorithms. A stock model goes in, and a stock model comes out."""

from sb3_incremental.stock.expansion import expand
from sb3_incremental.stock.memory import remember_env

__all__ = ["expand", "remember_env"]
