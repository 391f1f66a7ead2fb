"""An `Entry` for each transform that vistx can construct. `vistx.steps.catalog` collects them.

There is one module for each group in the pipeline editor's menu. Each lists its entries in
`ENTRIES`, in the order of the menu, after the helpers that they share. `common` has the helpers
that several groups use. `vistx.steps.entry.Entry` shows how to write an entry.
"""
