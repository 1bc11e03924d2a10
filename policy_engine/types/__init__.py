"""The values that every layer shares. They import nothing above them."""
