"""The models behind `TextClassifier`."""
