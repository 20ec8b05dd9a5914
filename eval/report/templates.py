"""Fills in a page's template, which can use macros.html, report.css and report.js."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

import olcl_gym
from olcl_gym.eval.report import text
from olcl_gym.eval.report.svg import Canvas
from olcl_gym.metrics.registry import Metric


def render(
    template: Path, metrics: Mapping[str, Metric] | None = None, **values: Any
) -> tuple[str, dict[str, str]]:
    """The page, and the figures that it shows by file name.

    In sentences, the names of the `metrics` link to their meanings, which the macro `glossary` lists.
    """
    known, saved = metrics or {}, dict[str, str]()

    def name(match: re.Match) -> str:
        code = Markup("<code>{}</code>").format(Markup(match[1]))
        if (metric := known.get(code.striptags())) is None:
            return code
        return Markup('<a href="{}" title="{}">{}</a>').format(text.link(metric), text.tip(metric), code)

    def names(sentence: str) -> Markup:
        """The sentence, escaped, with what is between backticks set as code."""
        return Markup(re.sub(r"`([^`]*)`", name, str(escape(sentence))))

    def show(figure: Canvas, kind: str) -> Markup:
        # Titles hold users' names, so only their letters and digits reach the file's name.
        words = "-".join(re.findall(r"[a-z0-9]+", f"{kind} {figure.title}".lower()))
        markup = saved[f"figure-{len(saved) + 1:02}-{words[:80]}.svg"] = figure.markup()
        return Markup(markup)

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"names": names, "counted": text.count, "show": show, "meaning": text.description}
    page = environment.get_template(template.name)
    return page.render(metrics=known, version=olcl_gym.__version__, **values), saved
