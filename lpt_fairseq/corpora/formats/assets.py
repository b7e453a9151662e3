"""The files that only serve a folder's pages: their pictures and fonts, and a site's scripts and indexes."""

import re
from collections.abc import Iterable
from pathlib import PurePath

ASSETS = "pictures and other assets of pages"  # a reason for skipping

_SITE_PAGE = re.compile(r"\.x?html?$", re.IGNORECASE)
_PAGE = re.compile(r"\.(x?html?|pdf|docx|md|mdx|markdown|rst|adoc|tex)$", re.IGNORECASE)
_MEDIA = re.compile(r"\.(png|jpe?g|gif|svg|webp|avif|ico|bmp|mp4|webm|woff2?|ttf|otf|eot)$", re.IGNORECASE)
_OF_A_SITE = re.compile(
    r"(\.(css|m?js|map|webmanifest)"
    r"|/(sitemap[\w-]*\.xml(\.gz)?|search[\w-]*\.json|objects\.inv|robots\.txt)"
    r"|/_sources/.*)$",  # where Sphinx keeps a copy of each page
    re.IGNORECASE,
)


def may_be_asset(name: str) -> bool:
    return bool(_MEDIA.search(name) or _OF_A_SITE.search(name))


class Assets:
    """Tells them among these files. A site is a folder with an HTML page, and all that lies below it."""

    def __init__(self, names: Iterable[str]) -> None:
        pages = list(filter(_PAGE.search, names))
        self._has_pages = bool(pages)
        self._sites = {PurePath(name).parent for name in pages if _SITE_PAGE.search(name)}

    def __contains__(self, name: str) -> bool:
        if _MEDIA.search(name):
            return self._has_pages
        return bool(_OF_A_SITE.search(name)) and not self._sites.isdisjoint(PurePath(name).parents)
