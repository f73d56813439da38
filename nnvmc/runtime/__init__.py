"""The process, its devices and its fellow processes."""
