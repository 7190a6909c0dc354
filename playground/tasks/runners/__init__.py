"""Programs for the sandbox. They run under the task's interpreter: standard library and relative imports only."""
