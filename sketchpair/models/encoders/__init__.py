"""Sketch encoders, which map sketches to embeddings.

- `encoder`: `Encoder`, which loads a saved encoder and runs it.
- `embed_files`: `embed`, which embeds files of sketches.
- `architecture`: `Architecture`, the network's configuration as config.json stores it.
- `retrieval_head`: the adapters and the query bank that `train sbir` adds.
- `network`, `backbones`, `photo_networks`: the PyTorch modules, which training also uses. Only these import torch.
"""
