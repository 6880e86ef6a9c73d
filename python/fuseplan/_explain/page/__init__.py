"""An explanation as one HTML page, with no scripts and nothing to fetch."""

from fuseplan._explain.page.document import framed_page, page

__all__ = ["framed_page", "page"]
