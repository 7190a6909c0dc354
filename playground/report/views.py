"""Episodes and hints as HTML. The report and notebooks share the markup."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from playground.agent.episode import Episode, Feedback

TEMPLATES = Environment(
    loader=PackageLoader("playground.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **values: Any) -> str:
    """JSON can hold half of a surrogate pair, which UTF-8 cannot, so one is shown as its escape."""
    return TEMPLATES.get_template(template).render(values).encode("utf-8", "backslashreplace").decode("utf-8")


def episode_html(episode: Episode) -> str:
    """An episode with its hints and notes, for IPython's `HTML`. Its styles affect nothing else."""
    return render("fragment.html.jinja", view="episode", subject=episode)


def feedback_html(feedback: Feedback) -> str:
    """A hint, and the turn's tokens coloured by their KL. It is styled like `episode_html`."""
    return render("fragment.html.jinja", view="feedback", subject=feedback)
