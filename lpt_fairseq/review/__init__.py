"""Evidence for a reviewer: scores with intervals, the gate, and the model card."""
