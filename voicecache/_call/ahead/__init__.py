"""Working ahead: having a reply ready when the caller stops."""
