"""Tells PyInstaller what it cannot find by following imports."""

import os


def hook_folders() -> list[str]:
    return [os.path.dirname(__file__)]
