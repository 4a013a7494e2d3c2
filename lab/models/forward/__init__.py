"""The lab's own forward pass: packed, with shared prefixes, on the weights of a transformers model."""
