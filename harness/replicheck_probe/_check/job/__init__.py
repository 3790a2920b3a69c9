"""The job as written: the script's own weights, batches and steps. Start at real_step.py."""
