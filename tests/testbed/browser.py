"""Chromium: from PATH, else unpacked from Debian's packages into the cache."""

import shutil

from tests.testbed.cache import Progress, cached
from tests.testbed.errors import Unavailable
from tests.testbed.packages import debian_tree, library_path


def chromium(progress: Progress) -> list[str]:
    """The command that starts it."""
    if found := shutil.which("chromium") or shutil.which("google-chrome"):
        return [found]
    tree = debian_tree("chromium", progress, with_dependencies=True)
    # usr/bin/chromium is a script that looks for an installed one.
    program = tree / "usr/lib/chromium/chromium"
    if not program.exists():
        raise Unavailable("this system's package chromium does not hold the browser; put chromium on PATH")
    # The host may have no fonts, nor fontconfig's own files.
    folders = f"<dir>/usr/share/fonts</dir><dir>{tree}/usr/share/fonts</dir><cachedir>~/.fontconfig</cachedir>"
    settings = f"<fontconfig>{folders}</fontconfig>"
    fonts = cached("chromium-fonts", lambda into: (into / "fonts.conf").write_text(settings)) / "fonts.conf"
    # libpulse names the installed place of its private library.
    libraries = ":".join([library_path(tree), *map(str, tree.glob("usr/lib/*/pulseaudio"))])
    return ["env", f"LD_LIBRARY_PATH={libraries}", f"FONTCONFIG_FILE={fonts}", str(program)]
