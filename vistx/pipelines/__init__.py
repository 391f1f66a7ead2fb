"""Transform pipelines as data, which can be edited, compared, saved and exported.

- `pipeline` defines `Pipeline`, and `step` the three kinds of step in it. Start there.
- `document` states the JSON format, and `json_text` parses its text.
- `python` writes a pipeline as Python code, and `parsing/` finds the pipelines in Python code.
- `live` converts a user's transform object into a pipeline.
- `presets` has the ready-made pipelines that the workbench, vistx's web app, offers.
"""
