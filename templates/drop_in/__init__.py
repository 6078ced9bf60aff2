"""The C sources of the library that llama.cpp is started with."""
