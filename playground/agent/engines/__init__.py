"""The engines that ship, and the threads that keep one busy. `agent/engine.py` says what an engine is."""
