"""The arrays that the wavefront tracers gather from, on Dr.Jit's devices."""
