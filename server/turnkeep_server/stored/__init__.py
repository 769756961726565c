"""The envelope around each stored event, for what clients must not see."""
