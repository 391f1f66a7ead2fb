"""The rules that labels go where their image goes."""
