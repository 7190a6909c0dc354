"""Repositories to migrate. At difficulty n, n files must move to a client, and about n / 4 more must stay as they are.

Every call passes one option. Which option makes a call stream, and what the client is called, differ from one
repository to the next. In another repository the same line would have to move.
"""
# ruff: noqa: SIM905

from random import Random

from playground import Task

MODULES = """
admin ads alerts audit auth badge bank bill blog books cart chat clock coins deals docs
events faq feed films forms forum games gifts goals help home inbox jobs keys likes links
login mail maps menu music news notes orders pages pay photos plans polls posts prices quiz
rooms sales scores shop songs stock store tags tasks teams tips tours trips users votes wiki
""".split()
CLIENTS = "agent backend bridge client gateway proxy relay remote".split()
OPTIONS = "follow live tail watch".split()

NET = """\
class Client:
    def get(self, **options):
        return ("client", options)


def fetch(**options):
    return ("stream" if "{streaming}" in options else "fetch", options)


{client} = Client()
"""
MODULE = "import net\n\n\ndef load():\n    return net.fetch({option}=True)\n"
TEST = '\n\ndef test_{module}():\n    assert {module}.load() == ("{way}", {{"{option}": True}})\n'


def repository(seed: int, difficulty: int) -> Task:
    rng = Random(seed)
    client, (streaming, *others) = rng.choice(CLIENTS), rng.sample(OPTIONS, len(OPTIONS))
    options = rng.choices(others, k=difficulty) + [streaming] * (1 + difficulty // 4)
    calls = sorted(zip(rng.sample(MODULES, len(options)), options, strict=True))

    files = {f"{module}.py": MODULE.format(option=option) for module, option in calls}
    exceptions = [f"{module}.py" for module, option in calls if option == streaming]
    tests = [f"import {module}\n" for module, _ in calls] + [
        TEST.format(module=module, option=option, way="stream" if option == streaming else "client")
        for module, option in calls
    ]
    return Task(
        id=f"migration-{difficulty}-{seed:016x}",
        prompt=f"Move fetch calls to {client}.get. Leave streaming calls ({streaming}=True) alone.",
        files=files | {"net.py": NET.format(client=client, streaming=streaming)},
        tests={"test_calls.py": "".join(tests)},
        solution={
            path: text.replace("fetch", f"{client}.get") for path, text in files.items() if path not in exceptions
        },
        family=f"files_{difficulty}",  # so that each size gets its own scores
        info={"client": client, "streaming": streaming, "exceptions": exceptions},
    )
