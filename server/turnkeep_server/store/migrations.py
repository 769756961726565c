"""Reads a store's numbered migrations. One that has been released never changes."""

from importlib.resources import files


def migration_scripts(package: str) -> list[str]:
    """The SQL in the package's `migrations` folder. A schema's version is how many have run."""
    scripts = {entry.name: entry for entry in (files(package) / "migrations").iterdir()}
    return [scripts[name].read_text("utf-8") for name in sorted(scripts) if name.endswith(".sql")]
