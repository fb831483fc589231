"""Ranks sentences by how near their meaning is to a query's, with all-MiniLM-L6-v2.

pip install ".[examples]"
python examples/similarity.py "The cat is asleep." "Shares fell." "A kitten naps on the rug."
"""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer

import ulna

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def embed(network, tokenizer, sentences):
    """A unit vector for each sentence: the mean over its tokens."""
    encodings = tokenizer.encode_batch(sentences, padding=Padding())
    tokens = np.array([encoding.ids for encoding in encodings], np.int64)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
    (states,) = network.run(
        {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(tokens)}
    )
    sums = (states * mask[..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main():
    parser = argparse.ArgumentParser(description="Rank sentences by their similarity to a query.")
    parser.add_argument("query")
    parser.add_argument("sentences", nargs="+")
    arguments = parser.parse_args()
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    network = ulna.load(f"hf://{REPOSITORY}/onnx/model.onnx")
    query, *others = embed(network, tokenizer, [arguments.query, *arguments.sentences])
    ranked = sorted(zip(others @ query, arguments.sentences, strict=True), reverse=True)
    for similarity, sentence in ranked:
        print(f"{similarity:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
