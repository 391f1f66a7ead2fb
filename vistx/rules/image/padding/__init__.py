"""The rules about padding that is visible, excessive or unintended."""
