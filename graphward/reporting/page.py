"""Self-contained HTML pages from templates and figures."""

import warnings
from base64 import b64encode
from functools import cache
from io import BytesIO
from typing import TYPE_CHECKING, Any, Self

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

import graphward

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Link(str):
    """A table cell that is a hyperlink in a page, and plain text elsewhere."""

    href: str

    def __new__(cls, text: str, href: str) -> Self:
        link = super().__new__(cls, text)
        link.href = href
        return link


@cache
def _create_environment(package: str) -> Environment:
    loaders = [PackageLoader(package), PackageLoader("graphward.reporting")]
    return Environment(
        loader=ChoiceLoader(loaders),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render_page(module: str, template: str, /, **values: Any) -> str:
    """Render `template` from the templates/ directory beside `module`, the caller's `__name__`."""
    page = _create_environment(module.rpartition(".")[0]).get_template(template)
    return page.render(version=graphward.__version__, **values)


def encode_figure(figure: Figure) -> str:
    from matplotlib import rc_context  # which a page with no figure need not wait for

    image = BytesIO()
    # Text stays text, so the browser's fonts draw any script that a user's ids are in.
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + b64encode(image.getvalue()).decode()
