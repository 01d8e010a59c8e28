"""lightkern's kernels: arrays in, arrays out. `interface.py` is the contract of the three backends."""
