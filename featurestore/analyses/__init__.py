"""A view goes in, and a result with its notices comes out. An analysis writes no file."""
