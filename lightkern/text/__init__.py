"""Text on the host: reading files, tokenizing, features and batching."""
