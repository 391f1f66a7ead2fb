"""Record the calls that an image goes through, for `analysis` to turn into stages.

There are two ways to capture them. `direct.py` calls the steps of a pipeline itself, one at a time.
The watcher in `dataset/` lets the user's dataset run as it is, and traces the calls that it makes.
"""
