"""The parts of `gpu_report.py`. `running.py` lists them, and gives each a process of its own."""
