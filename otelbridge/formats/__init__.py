"""File formats, which only convert between bytes and the model."""
