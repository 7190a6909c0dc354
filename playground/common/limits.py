"""The most that we accept, each far above real use. docs/files.md has the table, and the sandbox has its own limits."""

MB = 1 << 20

# Files
FILE_MB = 4096  # of one that is held in memory. A corpus is streamed, and may have any size
LINE_MB = 128  # of JSON Lines. A task may carry a whole repository on its line
NESTING = 100
CONFIG_MB = 1
CONFIG_FILES = 100
BENCHMARK_MB = 64
TASKS = 1_000_000
PATCH_MB = 64
PATCH_FILES = 10_000

# Workspaces
NAME_BYTES = 255
PATH_BYTES = 768  # with the sandbox's folder in front, this fits macOS's 1,024
REPO_MB = 1024
REPO_FILES = 100_000
SOLVE_MB = 100  # every command gets a fresh copy of it all
SOLVE_FILE_MB = 5
UNPACKED_MB = 256  # of each file in the leak search, so that a bomb cannot fill the memory
UNPACKED_DEPTH = 4

# Tools
CALLS = 256
CALL_CHARACTERS = 1_000_000
RESULT_CHARACTERS = 1_000_000
SHELL_CHARACTERS = 10_000
