"""Compute the results that the workbench (the web UI) and the commands show, from the settings.

Start at `session.py`. A `Session` has one part for each subject: `page`, `data`, `batches`,
`model`, `checks` and `normalizing`. Each result is computed when it is first read, and what is
slow is kept in the shared `Resources`. Nothing here knows Gradio or HTML.
"""
