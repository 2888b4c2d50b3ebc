"""The job description: one model behind the manifest, the command line and Python."""
