"""The words that tasks are made from. None is a standard module, a keyword or in two lists."""
# ruff: noqa: SIM905

MODULES = "admin auth blog cart chat feed games home jobs login mail news orders quiz shop users".split()
FUNCTIONS = "draw emit fill join link mark pack play push save scan sort".split()
PARAMETERS = "age cost depth level port rank size width".split()
CONSTANTS = "BASE CAP DELAY EDGE FEE GAIN LIMIT MODE PACE QUOTA RANGE SCALE TOTAL UNIT WAIT ZOOM".split()
COLOURS = "amber black blue brown gold green grey pink red white".split()
CLIENTS = "agent backend bridge client gateway proxy relay remote".split()
ROUTES = "data index items stats".split()
