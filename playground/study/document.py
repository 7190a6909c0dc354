"""`python -m playground.study.document` writes docs/results.md, and the README's findings, from the committed results.

Every figure comes from a results file. The prose comes from the study files, so it can change without a rerun.
"""

import json
import re
import shlex
from pathlib import Path

from playground.common.files import read_text, write_text
from playground.study.loading import read_design
from playground.study.progress import duration
from playground.study.results import Results
from playground.study.schema import Design
from playground.study.tables import Rows, arm_rows, effect_rows, failure_lines, with_interval

RESULTS, PAGE = Path("experiments/results"), Path("docs/results.md")
START, END = "<!-- results:start -->", "<!-- results:end -->"
# The recipe's order. Other studies follow, by name.
ORDER = """muon granularity moe capacity testing staleness feedback horizon content behaviours smollm2 summaries notes
migration curriculum hacking effort drafting"""
HEADLINES = "testing horizon content smollm2 notes"  # the README's

INTRODUCTION = """\
# Results

<!-- `python -m playground.study.document` writes this page from experiments/results/ and experiments/ablations/. -->

Each figure is a difference between two arms of a small experiment, with its 95% interval over seeds. Rates and shares
run from 0 to 1.

{findings}

## Claims and verdicts

Each study tests one claim about the recipe. `make ablations STUDIES=NAME` reruns one, and
[ablations.md](ablations.md) describes the runner and the study file.

{overview}

## How to read this page

- **Fixed in advance.** A study's file sets its measure, its budget and the expected sign of each effect. Its first
  effect decides its verdict.
- **Paired seeds.** Every arm runs on the same seeds. A seed sets the first weights, the order of the data and the
  held-out tasks. An effect is a difference between arms within one seed, averaged over the seeds.
- **Intervals.** Each range is a 95% t-interval over seeds. It assumes roughly normal differences, and is not cut off
  at 0 or 1. The intervals of two arms can overlap while their paired difference is clear.
- **Verdicts.** An effect is *supported* if its whole interval lies on the expected side of 0, and *not supported* if
  it lies wholly on the other side. Otherwise it is *unclear*, as it also is when one of its runs has failed.
- **What five seeds cannot show.** They can show a large, consistent effect. They cannot rank close variants or show
  that two are equal, so *unclear* does not mean that there is no effect. There is no correction for testing many
  effects: about one interval in twenty misses by chance.
- **What a toy cannot show.** The models are tiny. Except in `smollm2`, the tasks are generated and most faults are
  planted. A result shows that a mechanism can work, and says nothing about its size in a model such as Composer.
- **Repeating a run.** A seed gives the same value again on the same machine. Another kind of CPU rounds differently,
  and training amplifies that.
- **Costs.** An arm's tokens and CPU seconds are means for one run, with every stage that it shares with other arms.
  A study's CPU time counts each shared stage once.
"""


def read_all(root: Path) -> list[tuple[Results, Design]]:
    found = []
    for path in (root / RESULTS).glob("*/results.json"):
        results = json.loads(read_text(path, "results file")) | {"name": path.parent.name}
        found.append((results, read_design(root / results["file"])))
    place = {name: number for number, name in enumerate(ORDER.split())}
    return sorted(found, key=lambda each: (place.get(each[0]["name"], len(place)), each[0]["name"]))


def page(root: Path) -> str:
    studies = read_all(root)
    opening = INTRODUCTION.format(findings="\n".join(finding(*each) for each in studies), overview=overview(root))
    return "\n".join([opening, *(section(*each) for each in studies)])


def readme(root: Path) -> str:
    """The README, with the current headlines between its markers if it has them."""
    lines = [finding(*each, PAGE.as_posix()) for each in read_all(root) if each[0]["name"] in HEADLINES.split()]
    block = "\n".join([START, *lines, END])
    return re.sub(f"{START}.*?{END}", lambda _: block, read_text(root / "README.md", "README"), flags=re.DOTALL)


def finding(results: Results, design: Design, link: str = "") -> str:
    """One item of a list: the study's finding with its figures, or else its question."""
    sizes = [with_interval(effect, signed=True) for effect in results["effects"]]
    sentence = design.finding.format(*sizes) if design.finding else design.question or ""
    return f"- {' '.join(sentence.split())} ({_link(results, link)})"


def overview(root: Path, link: str = "") -> str:
    rows = [["Study", "The claim, as fixed in advance", "Verdict"]]
    for results, design in read_all(root):
        failed = f", with {len(results['failures'])} failed runs" if results["failures"] else ""
        verdict = (results["verdict"] or "nothing predicted") + failed
        rows.append([_link(results, link), design.claim or design.question or "", verdict])
    return table(rows) if rows[1:] else "No study has results yet."


def section(results: Results, design: Design) -> str:
    name, machine = results["name"], results["machine"]
    folder = f"../{RESULTS.as_posix()}/{name}"
    commit = f"commit {results['commit'][:7]}" if results["commit"] else "an installed release"
    command = ["playground", "ablate", results["file"], *results["overrides"], "--out", f"runs/ablations/{name}"]
    parts = [
        f"## {name}",
        design.question,
        _headed("Claim", design.claim),
        results["verdict"] and f"**Verdict: {results['verdict']}.** In the first effect below, {results['reason']}.",
        f"![The results of {name}]({folder}/plot.png)",
        table(arm_rows(results)),
        results["effects"] and table(effect_rows(results)),
        "\n".join(f"- **Failed:** {line}" for line in failure_lines(results)),
        _headed("Reading", design.reading),
        _headed("Planted", design.planted),
        _headed("Limits", design.limits),
        f"Seeds {', '.join(map(str, results['seeds']))} took {duration(results['cpu_seconds'])} of CPU time on "
        f"{' and '.join(machine['devices'])}, with torch {machine['torch']}, at {commit}"
        f"{' with uncommitted changes' if results['dirty'] else ''}. See also the [study file](../{results['file']}), "
        f"[results.json]({folder}/results.json) and [every measure and effect by seed]({folder}/measures.png).",
        f"```bash\n{shlex.join(command)}\n```",
    ]
    return "\n\n".join(part.strip() for part in parts if part) + "\n"


def table(rows: Rows) -> str:
    cells = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [cells[0], ["---"] * len(rows[0]), *cells[1:]])


def _link(results: Results, page: str) -> str:
    return f"[{results['name']}]({page}#{results['name']})"


def _headed(heading: str, text: str | None) -> str | None:
    return text and f"**{heading}.** {text}"


if __name__ == "__main__":
    write_text(Path("README.md"), readme(Path()))
    write_text(PAGE, page(Path()))
