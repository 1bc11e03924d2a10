from . import FOLDER, PAGES, render

for name in PAGES:
    (FOLDER / name).write_text(render(name), encoding="utf-8")
