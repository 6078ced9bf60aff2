"""What follows from running a server: how it compares with the prediction or with another, and what that corrects."""
