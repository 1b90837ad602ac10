"""Locate the objects in photos: a box, a mask, a category and a confidence for each.

Start at `factory.create_locator`, and read on in this order:

- `locators`: the `Locator` protocol, and its implementations for models, annotations and whole frames.
- `cascade`: the batched stages that decide which detectors and crops each photo needs.
- `proposals`: turns the detectors' raw output into candidates.
- `verification`: scores a candidate from its detector and its crop.
- `named_objects`: finds things that have a name and no category.
- `description`, `naming`: an object's category, its name in the open vocabulary, and its look-alike categories.
- `vision_models`, `classifiers`, `masks`: the networks, and what is derived from their embeddings and soft masks.
- `config`: `DetectionConfig`, which has every threshold and weight.
- `objects`: `PhotoObject`, the result.
"""
