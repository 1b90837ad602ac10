"""Every neural network, and the interfaces through which the other packages run them.

- `photo_model`: the `PhotoModel` protocol, and SigLIP as its default implementation.
- `detectors`: the `ObjectDetector` protocol, with DETR and OWL-ViT.
- `factory`: creates the default photo model and detectors.
- `edges`, `edge_names`: edge detection with PiDiNet or Canny.
- `descriptors`, `descriptor_extraction`: the descriptor space that sketches and photos share.
- `encoders`: the sketch encoders.
- `pretrained`: downloads of pretrained weights, and phrase embeddings.
- `siglip`, `detr`, `owl`, `pidinet`: the PyTorch definitions. They import torch, so `runtime` imports them by name,
  and only to convert a network or to run it in PyTorch.
"""
