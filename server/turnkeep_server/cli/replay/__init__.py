"""`turnkeep replay`: runs past turns or saved cases again, and says what has got worse."""
