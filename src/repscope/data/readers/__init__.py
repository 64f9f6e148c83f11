"""What a model is run on: text, audio, images and arrays, with their ids and labels."""
