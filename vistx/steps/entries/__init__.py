"""The entries of the catalog, in the groups in which the editor offers them."""
