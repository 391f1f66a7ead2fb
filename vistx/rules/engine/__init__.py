"""The engine runs the rules on items, and adds up their violations to findings.

`chunks` groups the items, `workers` shares the chunks among processes, and `checker` runs the rules
on each item. In the main process, `aggregator` adds up the checked items, `outputs` counts what was
and was not checked, and `findings` writes the messages.
"""
