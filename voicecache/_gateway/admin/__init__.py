"""The operators' page at `/admin/`: each tenant's phrase library, and what it has saved."""
