"""What can be asked of a Moment. Each is a plain function, so a worker can answer it for the past."""
