"""Lists input files, and reads their bytes and lines from any storage and compression format."""
