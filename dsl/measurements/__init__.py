"""What a network predicts and how it is measured: outputs, observations and distributions."""
