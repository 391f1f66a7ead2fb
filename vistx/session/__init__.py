"""Compute the results that the workbench and the commands show, from the user's settings.

Start at `session.py`. A `Session` has one part for each subject: `page`, `data`, `batches`,
`model`, `checks` and `normalizing`. Each result is computed when it is first read, and what is
slow is kept in the shared `Resources`. Nothing here knows Gradio or HTML.
"""
