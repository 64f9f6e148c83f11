"""What runs several analyses and makes one page of them."""
