"""Training sketch encoders.

- `trainer`: `train`, the entry point, and the training loop that every method shares.
- `methods`: one module per training method, with its loss and its recipes.
- `recipe`: the hyperparameters, and overriding them.
- `data`, `holdout` and `run_pairs`: training and validation sets, from sketches or from a run's pairs.
- `query_bank`, `object_views` and `retrieval_backbones`: for sbir, the typical queries, the cached images of objects,
  and the networks under its adapters.
- `batches` and `augmentation`: sampling and loading batches, and the random distortions that methods share.
- `optimizers` and `distributed`: AdamW and Muon; devices, mixed precision and torchrun.
- `features` and `validation`: feature extraction and whitening; metrics, and the saved encoder.
- `checkpoint` and `fine_tuning`: resuming an interrupted run, and starting from a trained encoder.
"""
