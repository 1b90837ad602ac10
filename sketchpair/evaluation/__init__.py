"""Measuring encoders, photo search and runs against ground truth.

- `encoders`: `evaluate_encoders`, the paper's sketch retrieval protocol.
- `figures`: that protocol's t-SNE plots and retrieval grids.
- `search`: `evaluate_search`, sketch-based image retrieval.
- `runs`: `evaluate_run`, a run's pairs against labels, masks and human pairs.
- `objects`: the precision and recall of a run's objects against annotations.
- `coverage`: the fraction of a run's photos that have a usable pair.
- `results`: what the three evaluations share: metrics after a review, Markdown tables and the JSON file.

"The paper" is Morales, Murrugarra-Llerena and Saavedra, "Leveraging Unlabeled Data for Sketch-based Understanding".
"""
