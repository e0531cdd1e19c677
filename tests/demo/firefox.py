"""A minimal client of Marionette, the protocol that automates an unmodified Firefox.

Playwright needs its own build of Firefox. Its WebDriver BiDi channel sends commands that the
extended support release lacks.
"""

import itertools
import json
import socket
import subprocess
from contextlib import contextmanager, suppress

from tests.service import find_free_port, wait_until

TIMEOUT_SECONDS = 90


class FirefoxPage:
    def __init__(self, stream, download_directory):
        self._stream, self._download_directory = stream, download_directory
        self._command_ids = itertools.count()
        self._read_message()  # The handshake.
        self._send_command("NewSession", timeouts={"implicit": 1000 * TIMEOUT_SECONDS})

    def open_url(self, url):
        self._send_command("Navigate", url=url)

    def click_element(self, selector):
        self._send_command("ElementClick", id=self._find_element(selector))

    def choose_file(self, selector, path):
        self._send_command("ElementSendKeys", id=self._find_element(selector), text=str(path))

    def wait_for_text(self, selector, text):
        element = self._find_element(selector)
        wait_until(lambda: text in self._send_command("GetElementText", id=element)["value"])

    def save_download(self, selector, pattern):
        """Click `selector`, and return the path of the download whose name matches `pattern`."""

        def find_finished_download():
            # The final name is an empty placeholder until the download is complete.
            paths = self._download_directory.glob(pattern)
            return next((path for path in paths if path.stat().st_size), None)

        self.click_element(selector)
        return wait_until(find_finished_download)

    def _find_element(self, selector):
        result = self._send_command("FindElement", using="css selector", value=selector)
        [element_id] = result["value"].values()
        return element_id

    def _send_command(self, name, **parameters):
        body = json.dumps([0, next(self._command_ids), f"WebDriver:{name}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(body), body))
        self._stream.flush()
        _, _, error, result = self._read_message()
        assert error is None, error
        return result

    def _read_message(self):
        """Return the next message, which is its length in bytes, a colon, and JSON."""
        digits = b""
        while (character := self._stream.read(1)).isdigit():
            digits += character
        return json.loads(self._stream.read(int(digits)))


@contextmanager
def run_firefox(executable, directory):
    """Yield a page of a headless Firefox, whose profile and downloads are in `directory`."""
    port = find_free_port()
    profile_directory, download_directory = directory / "profile", directory / "downloads"
    profile_directory.mkdir()
    download_directory.mkdir()
    preferences = {
        "marionette.port": port,
        "browser.download.folderList": 2,  # This selects `browser.download.dir`.
        "browser.download.dir": str(download_directory),
        "browser.download.alwaysOpenPanel": False,
        "network.dns.disabled": True,  # The test server has a numeric address.
    }
    lines = [f'user_pref("{name}", {json.dumps(value)});' for name, value in preferences.items()]
    (profile_directory / "user.js").write_text("\n".join(lines))

    def open_connection():
        with suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", port), TIMEOUT_SECONDS)

    command = [
        executable,
        "--headless",
        "--marionette",
        "--no-remote",
        "--profile",
        profile_directory,
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            with wait_until(open_connection) as connection, connection.makefile("rwb") as stream:
                yield FirefoxPage(stream, download_directory)
        finally:
            process.terminate()
