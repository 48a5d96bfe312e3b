"""What stored examples teach: what words mean, and which examples resemble a question. No I/O."""
