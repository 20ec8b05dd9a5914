"""The run folder of `olcl attack`: what is saved of each search, and how it is read back."""
