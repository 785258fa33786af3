"""What `make demo` shows. Each chapter checks its own claim, and the tests run the same ones."""
