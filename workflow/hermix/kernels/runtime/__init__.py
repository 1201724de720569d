"""What every kernel builds on: the compiler decorators, the SIMD type and its functions."""
