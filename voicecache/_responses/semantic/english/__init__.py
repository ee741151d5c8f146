"""What the guards know of English. Another language needs a package like this one."""
