"""What is kept on disk: the model file, and the migrations of what earlier releases stored."""
