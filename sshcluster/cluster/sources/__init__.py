"""Where nodes come from: the file, the job that we run in, or a queue."""
