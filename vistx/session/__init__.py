"""Settings in, results out, computed on demand. Nothing here knows Gradio or HTML."""
