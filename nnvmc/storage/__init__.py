"""What a run keeps on disk. Nothing here is pickled."""
