"""What the operating system gives the compiler: a lock, other processes, and installed tools."""
