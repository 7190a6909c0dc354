"""Making tasks."""
