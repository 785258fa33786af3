from files.conftest import folder

__all__ = ["folder"]
