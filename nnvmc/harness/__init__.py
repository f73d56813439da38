"""What the commands that measure speed share."""
