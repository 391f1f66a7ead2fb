"""This package holds the catalog's entries, with one module for each group of the editor's menu.

Each module lists its entries in `ENTRIES`, in the order of the menu, after the size rules and the
params that they share. `common` has those that several groups use. `Entry` shows how to write one.
"""
