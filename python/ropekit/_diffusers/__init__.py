"""Opens the patched diffusers models that were pickled in format 2. The patch itself is in `_fusion`."""
