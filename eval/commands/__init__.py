"""One module for each olcl command."""
