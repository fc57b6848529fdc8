"""Programs that run inside the sandbox. Each is one file, and imports nothing of ours."""

from importlib.resources import files


def source_of(name: str) -> str:
    return files(__name__).joinpath(f"{name}.py").read_text(encoding="utf-8")
