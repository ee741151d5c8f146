"""Carrying what a tenant shares between stores, secrets and machines, as one ZIP file."""
