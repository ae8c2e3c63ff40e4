"""Work that needs a model or a server: encoders, extraction, Ray and the HTTP service."""
