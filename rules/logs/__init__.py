"""What a server's log says of its death, and what that adds to the prediction."""
