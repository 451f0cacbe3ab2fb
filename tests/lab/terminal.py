"""A real terminal on the laptop."""

import re

from tests.lab.hosts import poll


class Terminal:
    def __init__(self, lab):
        self._lab = lab
        self._tmux("new-session", "-d", "-x", "120", "-y", "40", "bash --norc")

    def _tmux(self, *arguments):
        return self._lab.laptop.sh(["tmux", *arguments], user="ada")

    def screen(self):
        return self._tmux("capture-pane", "-p")

    def resize(self, columns, rows):
        self._tmux("resize-window", "-x", str(columns), "-y", str(rows))

    def type(self, line):
        self._tmux("send-keys", "-l", line + "\n")

    def run(self, command):
        self.type(f"PATH={self._lab.product}/bin:$PATH; clear")
        poll(lambda: len(self.screen().split()) == 1, "an empty screen")
        self.type(f"{command}; echo exit=$?")

    def wait_for(self, pattern):
        def match():
            screen = self.screen()
            found = re.search(pattern, screen)
            assert found or not re.search(r"exit=\d", screen), screen
            return found

        return poll(match, pattern, 180)

    def answer(self, question, line):
        self.wait_for(re.escape(question))
        self.type(line)

    def finish(self, code):
        ended = self.wait_for(r"exit=(\d+)")
        assert int(ended[1]) == code, ended.string
        return ended.string
