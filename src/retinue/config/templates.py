"""Prompts with `{{ name }}` in them. Any other prompt is plain text, whatever braces it holds."""

import re
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from retinue.config.comparisons import FUNCTIONS, rewritten_template
from retinue.config.template_code import without_slices
from retinue.errors import InputError

if TYPE_CHECKING:
    from minijinja import Environment

FUEL = 200_000
"""Roughly, the instructions that one rendering may take."""

_TEMPLATE_SYNTAX = re.compile(r"\{\{[-+]?\s*[^\W\d]|\{%[-+]?\s*(?:if|for|set|raw)\b")


def is_template(text: str) -> bool:
    return _TEMPLATE_SYNTAX.search(text) is not None


def render(template: str, variables: Mapping[str, Any]) -> str:
    """The prompt with its variables filled in. Their values are never treated as templates."""
    if not is_template(template):
        return template
    from minijinja import TemplateError

    source = protected(template)
    try:
        return _environment().render_str(rewritten_template(source), None, **variables)
    except TemplateError as error:
        if error.kind == "UndefinedError":
            raise InputError(_undefined(source, error.detail, variables)) from None
        cause = f"it takes more than {FUEL:,} steps" if error.kind == "OutOfFuel" else error.detail
        raise InputError(f"Line {error.line} of the prompt cannot be filled in: {cause}.") from None


def syntax_error(template: str) -> tuple[int, str] | None:
    """The line of the prompt that is not a valid template, and why."""
    if not is_template(template):
        return None
    from minijinja import Environment, TemplateError

    try:
        Environment().add_template("prompt", protected(template))
    except TemplateError as error:
        return error.line or 1, error.detail or error.kind
    return None


_RAW_OR_STRAY = re.compile(
    r"(?P<raw>\{%[-+]?\s*raw\b.*?(?:endraw\s*[-+]?%\}|\Z))|\{#|\{%(?![-+]?\s*\w)"
    r"|\{\{(?=\s*(?:\"[^\"\n]*\"\s*:|'[^'\n]*'\s*:|\}))",
    re.DOTALL,
)


def protected(template: str) -> str:
    """Keep Markdown's `{#anchor}` and doubled JSON, `{{"a": 1}}`, from being read as template syntax."""
    return _RAW_OR_STRAY.sub(lambda found: found["raw"] or f"{{{{ '{found[0]}' }}}}", template)


def _undefined(source: str, detail: str | None, variables: Mapping[str, Any]) -> str:
    environment = _environment()
    read = environment.undeclared_variables_in_str(without_slices(source))
    unset = sorted(read - {*variables, *environment.globals})
    name = next((name for name in unset if f"`{name}" in (detail or "`" + name)), None)
    if name is None:
        return f"The prompt cannot be filled in: {detail or 'a value is undefined'}. Check the context."
    return (
        f"The prompt uses the variable '{name}', which is not set. Pass it with --var {name}=VALUE or in "
        f"`context`, or give it a default: {{{{ {name} | default('') }}}}."
    )


@cache
def _environment() -> "Environment":
    from minijinja import Environment

    environment = Environment(fuel=FUEL, keep_trailing_newline=True, globals=FUNCTIONS)
    environment.undefined_behavior = "semi_strict"  # type: ignore[assignment]  # The stubs lack it.
    return environment
