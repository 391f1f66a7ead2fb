"""How each operation runs on a whole batch. Importing the modules fills the tables."""

from vistx.ragged.rules import losses, norms, parts, products, recurrent, windows  # noqa: F401
from vistx.ragged.rules.table import COMPOSITES, RULES, NotBatched, Takes

__all__ = ["COMPOSITES", "RULES", "NotBatched", "Takes"]
