"""What the transformers of a pipeline make of its columns.

Start at `through`. `reads` follows the library's own steps, `tracing` follows the user's functions with `symbols`, and
`polynomials` reads linear steps and polynomial features.
"""
