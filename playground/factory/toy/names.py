"""The words that tasks are made from. None is a standard module, a keyword or in two lists."""
# ruff: noqa: SIM905

MODULES = (
    "admin audit auth billing blog cart chat feed forum games home inbox jobs login mail maps "
    "menu news orders pages photos quiz rooms sales shop teams tours users video wiki"
).split()
FUNCTIONS = (
    "bind draw emit fill join keep link mark move pack play post pull push save scan ship sort sync wrap".split()
)
PARAMETERS = "age cost depth gap level port rank rate size span step width".split()
CONSTANTS = "BASE CAP DELAY EDGE FEE GAIN LIMIT MODE PACE QUOTA RANGE SCALE TOTAL UNIT WAIT ZOOM".split()
COLOURS = "amber black blue brown gold green grey pink red white".split()
CLIENTS = "agent backend bridge client gateway proxy relay remote".split()
ROUTES = "data index items stats".split()
