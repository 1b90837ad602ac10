"""Rebuild the shipped phrase embeddings. Run it after a change to meanings.toml or names.toml."""

import argparse

import numpy as np

from sketchpair.categories import get_builtin_prompts
from sketchpair.models import owl, siglip
from sketchpair.models.pretrained import OWL, SIGLIP, load_phrase_embeddings
from sketchpair.names import load_names


def update_embeddings_file(path, phrases, embed_phrases):
    """Write the embeddings of exactly `phrases` to `path`, and compute only those that it lacks."""
    embeddings = dict(load_phrase_embeddings(path)) if path.exists() else {}
    if new_phrases := [phrase for phrase in phrases if phrase not in embeddings]:
        embeddings |= zip(new_phrases, embed_phrases(new_phrases))
    matrix = np.array([embeddings[phrase] for phrase in phrases], np.float16)
    np.savez_compressed(path, phrases=phrases, embeddings=matrix)


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    siglip_phrases = get_builtin_prompts().union(*(name.prompts for name in load_names()))
    update_embeddings_file(SIGLIP.shipped_phrases_path, sorted(siglip_phrases), siglip.embed_phrases)
    owl_phrases = get_builtin_prompts().union(name.prompts[0] for name in load_names() if not name.is_place)
    update_embeddings_file(OWL.shipped_phrases_path, sorted(owl_phrases), owl.embed_phrases)


if __name__ == "__main__":
    main()
