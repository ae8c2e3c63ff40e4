"""Users' tables, predictions, concepts and files of vectors, in and out."""
