"""The release, in a module that imports nothing. The package's metadata reads it too."""

__version__ = "0.2.0"
