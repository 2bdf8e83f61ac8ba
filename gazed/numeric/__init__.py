"""Array types, JIT compilation, small linear algebra and angle conversions."""
