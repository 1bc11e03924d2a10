class FakeHost:
    """A device made of the given files and command outputs."""

    local = False
    device = 0

    def __init__(self, files, commands=None):
        self.read = files.get
        self.run = (commands or {}).get
        self._files = files

    def listdir(self, path):
        below = (name.removeprefix(path + "/") for name in self._files if name.startswith(path + "/"))
        return sorted({name.partition("/")[0] for name in below})
