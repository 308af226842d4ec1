"""Find clips and people by describing them."""
