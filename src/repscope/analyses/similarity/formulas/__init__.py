"""A file for each measure or family. Declaring a measure here is all that it takes."""
