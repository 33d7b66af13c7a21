"""A plugin that has Poetry read pip's index, and leaves its lockfile as it would be.

By itself, Poetry knows no mirror and asks the default index's JSON API, which a guest cannot reach.
"""

from configparser import ConfigParser

from cleo.io.io import IO
from poetry.core.constraints.version import VersionConstraint
from poetry.core.packages.package import Package
from poetry.plugins.plugin import Plugin
from poetry.poetry import Poetry
from poetry.repositories.legacy_repository import LegacyRepository
from poetry.repositories.pypi_repository import PyPiRepository


class PipIndex(Plugin):
    def activate(self, poetry: Poetry, io: IO) -> None:
        settings = ConfigParser(interpolation=None, strict=False)
        settings.read("/etc/pip.conf")
        for default in poetry.pool.all_repositories:
            if isinstance(default, PyPiRepository):
                url = settings.get("global", "index-url", fallback=default.url)
                redirect(default, LegacyRepository("pip", url, config=poetry.config))


def redirect(default: PyPiRepository, index: LegacyRepository) -> None:
    def without_source(name: str, constraint: VersionConstraint) -> list[Package]:
        found = index._find_packages(name, constraint)
        return [Package(it.name, it.version, yanked=it.yanked and (it.yanked_reason or True)) for it in found]

    default._find_packages = without_source
    default._get_release_info = index._get_release_info
    default.find_links_for_package = index.find_links_for_package
