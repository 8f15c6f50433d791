"""What a robot does not run: each tool needs a pip extra of its own."""
