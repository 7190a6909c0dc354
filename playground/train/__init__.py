"""The stages, which say what to learn from, with the terms of the loss and what surrounds a step."""
