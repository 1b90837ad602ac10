"""Reviewing a run in the browser. The page itself is in `runs.report`.

- `server`: `review`, and the HTTP server that it starts.
- `app`: the Flask application, with its routes and access checks.
- `session`: reading one run's rows and previews, and saving its decisions.
- `corrector`: matching new sketches to an object whose category or box is corrected.
- `photo_search`: searching the run's photos with a sketch while they are being indexed.
"""
