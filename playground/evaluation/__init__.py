"""Scoring a model or an endpoint on held-out tasks, and setting it to work on a repository."""
