"""What may happen: each rule appends events to a `Change`, or refuses."""
