"""Reading and writing models as `transformers` and sentence-transformers keep them."""
